"""The rows that a prediction is for: users' new data, typed as the fitted records were."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.formulas.syntax import columns_of
from phenomolt.molt.parameters import GroupParameters, Parameters
from phenomolt.records import Calendar
from phenomolt.tables import (
    clean_text,
    collect,
    find_column,
    is_text,
    match_column,
    scan_table,
    to_dates,
    to_numbers,
)

if TYPE_CHECKING:
    from phenomolt.molt.model import MoltModel

_MONTH_AND_DAY = r"^\d\d?-\d\d?$"


def read_scenarios(new_data: Any) -> pl.DataFrame:
    if not isinstance(new_data, Mapping):
        return collect(scan_table(new_data))
    columns = [_series(name, values) for name, values in new_data.items()]
    height = max(map(len, columns), default=0)
    if any(len(column) not in (1, height) for column in columns):
        raise DataError("The columns of new_data must be equally long, or be single values.")
    return pl.DataFrame([column.gather(np.arange(height) % len(column)) for column in columns])


def typical_scenarios(model: "MoltModel") -> pl.DataFrame:
    """Each combination of factor levels in the records, with numbers at their means."""
    covariates, designs = model.records.covariates, model.parameters.designs.values()
    factors = {column for design in designs for column in design.factors}
    used = _fixed_columns(model)
    levels = [name for name in used if name in factors or not covariates[name].dtype.is_numeric()]
    rows = covariates[levels].unique().sort(pl.all()) if levels else pl.DataFrame(height=1)
    means = (pl.lit(covariates[name].mean()).alias(name) for name in used if name not in levels)
    return rows.with_columns(means)


def covariates_of(model: "MoltModel", scenarios: pl.DataFrame) -> pl.DataFrame:
    """The model's covariates. Those that only group terms use may be absent."""
    columns, needed = {}, _fixed_columns(model)
    for fitted in model.records.covariates:
        name = fitted.name
        is_absent = match_column(scenarios.columns, name) is None
        if is_absent and name == "season" and (seasons := _seasons(model, scenarios)) is not None:
            columns[name] = seasons
        elif not is_absent or name in needed:
            column = scenarios[find_column(scenarios.columns, name)]
            if is_text(column):
                column = to_numbers(column) if fitted.dtype.is_numeric() else clean_text(column)
            columns[name] = column
    return pl.DataFrame(columns or None, height=scenarios.height)


def date_column(model: "MoltModel", scenarios: pl.DataFrame) -> pl.Series | None:
    for name in (model.records.options.date or "date", "day"):
        if found := match_column(scenarios.columns, name):
            return scenarios[found]
    return None


def read_days(model: "MoltModel", days: Any) -> Floats:
    """Day numbers, from day numbers, dates or text such as "09-15"."""
    column = days if isinstance(days, pl.Series) else _series("days", days)
    calendar = model.records.calendar
    if column.has_nulls() or (column.dtype.is_float() and not column.is_finite().all()):
        raise DataError(f"A day to predict for is missing, in {column.name!r}.")
    if calendar is None and (column.dtype.is_temporal() or _is_month_and_day(column)):
        raise DataError(
            "This fit has day numbers and no calendar, so predict for day numbers, or fit with "
            "season_start."
        )
    if calendar is None or column.is_empty() or _are_day_numbers(column):
        return to_numbers(column).cast(pl.Float64).to_numpy()
    if _is_month_and_day(column):
        return _month_days(calendar, column)
    return calendar.to_days(_dates(model, column))[0]


def with_group_effects(
    parameters: Parameters, values: Floats, covariates: pl.DataFrame
) -> tuple[Parameters, Floats]:
    """Keep the group terms whose columns are present, and draw effects for their unseen levels."""
    extended, rng = copy.copy(parameters), np.random.default_rng(0)
    extended.groups = []
    for group in parameters.groups:
        if not set(group.term.columns) <= set(covariates.columns):
            continue
        extended.groups.append(group)
        labels = group.term.labels(covariates).unique(maintain_order=True)
        unseen = labels.filter(~labels.is_in(group.term.levels)).to_list()
        if unseen:
            firsts = [values.shape[1] + len(unseen) * effect for effect in range(len(group.sds))]
            term = replace(group.term, levels=unseen)
            extended.groups.append(replace(group, term=term, firsts=firsts))
            values = np.hstack([values, _draw_effects(group, values, len(unseen), rng)])
    return extended, values


def _draw_effects(
    group: GroupParameters, values: Floats, levels: int, rng: np.random.Generator
) -> Floats:
    size = len(group.sds)
    correlations = np.tile(np.eye(size), (len(values), 1, 1))
    correlations[:, *np.tril_indices(size, -1)] = values[:, group.correlations]
    factor = np.linalg.cholesky(correlations + 1e-9 * np.eye(size)) * values[:, group.sds, None]
    return (factor @ rng.standard_normal((len(values), size, levels))).reshape(len(values), -1)


def _fixed_columns(model: "MoltModel") -> tuple[str, ...]:
    designs = model.parameters.designs.values()
    return columns_of(term for design in designs for term in design.formula.terms)


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    return pl.Series(name, [values] if is_single else list(values), strict=False)


def _is_month_and_day(column: pl.Series) -> bool:
    return is_text(column) and bool(column.cast(pl.String).str.contains(_MONTH_AND_DAY).all())


def _are_day_numbers(column: pl.Series) -> bool:
    if column.dtype.is_temporal():
        return False
    return bool((to_numbers(column, strict=False).abs() < 10_000).fill_null(False).all())


def _seasons(model: "MoltModel", scenarios: pl.DataFrame) -> pl.Series | None:
    """The season of each row, if it follows from calendar dates as it did for the records."""
    records, dates = model.records, date_column(model, scenarios)
    if records.calendar is None or records.options.season or dates is None:
        return None
    if _is_month_and_day(dates) or _are_day_numbers(dates):
        return None
    return pl.Series(records.calendar.to_days(_dates(model, dates))[1])


def _month_days(calendar: Calendar, column: pl.Series) -> Floats:
    days = {text: float(calendar.day(text)) for text in column.unique()}
    return column.replace_strict(days, return_dtype=pl.Float64).to_numpy()


def _dates(model: "MoltModel", column: pl.Series) -> pl.Series:
    dates = to_dates(column, model.records.options.date_format if column.name != "days" else None)
    if dates.has_nulls():
        raise DataError(f"A day to predict for is missing, in {column.name!r}.")
    return dates
