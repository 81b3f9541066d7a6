"""Users' row filters, on tables whose columns may all be text."""

from collections.abc import Mapping, Sequence
from itertools import islice, product

import polars as pl

from phenomolt.findings import DataError
from phenomolt.tables.dates import to_dates
from phenomolt.tables.values import factorize, is_text, tidy_text, to_numbers

_MOST_READINGS = 64


def filter_columns(where: pl.Expr | str, names: Sequence[str]) -> list[str]:
    """The columns that a filter mentions, as it spells them. A selector needs all the `names`."""
    try:
        expression = pl.sql_expr(where) if isinstance(where, str) else where
    except pl.exceptions.PolarsError as error:
        raise _unusable(where, error) from error
    return list(dict.fromkeys(expression.meta.root_names())) or list(names)


def filter_mask(
    where: pl.Expr | str, columns: Mapping[str, pl.Series], date_format: str | None = None
) -> pl.Series:
    """Which rows pass. Text is compared as numbers or dates where the filter treats it so."""
    readings = [
        [form.alias(name) for form in _readings(c, date_format)] for name, c in columns.items()
    ]
    errors = []
    for reading in islice(product(*readings), _MOST_READINGS):
        frame = pl.DataFrame(reading)
        try:
            if isinstance(where, str):
                mask = frame.sql(f"SELECT ({where}\n) FROM self").to_series()
            else:
                mask = frame.select(where).to_series()
        except pl.exceptions.PolarsError as error:
            errors.append(error)
            continue
        if mask.dtype != pl.Boolean or mask.len() not in (1, frame.height):
            raise DataError(f"`where` must be true or false for each row, and {where} is not.")
        return (
            mask.fill_null(False).new_from_index(0, frame.height)
            if mask.len() == 1
            else (mask.fill_null(False))
        )
    raise _unusable(where, errors[0]) from errors[0]


def _readings(column: pl.Series, date_format: str | None) -> list[pl.Series]:
    """The types that a column could be meant as, the likeliest first."""
    if not is_text(column):
        return [column]
    positions, values = factorize(column)
    forms = [tidy_text(values)]
    numbers = to_numbers(values, strict=False)
    if numbers.count() == values.count():
        whole = values.cast(pl.Int64, strict=False)
        forms.insert(0, whole if whole.count() == values.count() else numbers)
    elif values.str.contains(r"^\d+[-/. ]\w+[-/. ]\d\d").sum() > values.count() / 2:
        forms.insert(0, to_dates(values, date_format, strict=False))
    elif values.str.to_lowercase().is_in(["true", "false"]).all():
        forms.insert(0, values.str.to_lowercase() == "true")
    elif numbers.count():
        forms.append(numbers)
    return [form.gather(positions) for form in forms]


def _unusable(where: pl.Expr | str, error: Exception) -> DataError:
    return DataError(
        f"`where` cannot be applied: {str(error).splitlines()[0]}. It is {where}. In SQL, text "
        "takes single quotes and column names take double quotes."
    )
