"""A molt fit as plain data, and back."""

from dataclasses import asdict, fields
from numbers import Real

import numpy as np
import polars as pl

from phenomolt.molt.analysis import description
from phenomolt.molt.model import MoltModel
from phenomolt.molt.results import Maximum, MoltFit, Sample
from phenomolt.molt.settings import MoltSettings
from phenomolt.molt.variant import Variant
from phenomolt.records import Calendar, RecordOptions, Records
from phenomolt.storage import Saved, pack_finding, unpack_finding

_RESULTS: dict[str, type[Sample] | type[Maximum]] = {"bayes": Sample, "ml": Maximum}


def pack(fit: MoltFit) -> Saved:
    model, records = fit.model, fit.model.records
    result = {field.name: getattr(fit.result, field.name) for field in fields(fit.result)}
    arrays = {name: value for name, value in result.items() if isinstance(value, np.ndarray)}
    settings = {
        "method": fit.method,
        "result": {name: value for name, value in result.items() if name not in arrays},
        "parameters": model.parameters.names,
        "settings": asdict(model.settings),
        "variant": asdict(model.variant),
        "reason": model.reason,
        "effort_point": model.effort_point,
        "warnings": [pack_finding(finding) for finding in fit.warnings],
        "record_options": records.options.to_json(),
        "record_findings": [pack_finding(finding) for finding in records.findings],
        "season_start": records.calendar and records.calendar.season_start,
    }
    tables = {"records": records.table, "dropped": records.dropped}
    if records.covariates.width:
        tables["covariates"] = records.covariates
    return Saved("molt", settings, tables, arrays, version=fit.version)


def restore(saved: Saved) -> MoltFit:
    settings, tables = saved.settings, saved.tables
    records = Records(
        table=tables["records"],
        covariates=tables.get("covariates", pl.DataFrame(height=tables["records"].height)),
        dropped=tables["dropped"],
        findings=tuple(unpack_finding(**finding) for finding in settings["record_findings"]),
        calendar=settings["season_start"] and Calendar(settings["season_start"]),
        options=RecordOptions.from_json(settings["record_options"]),
    )
    _require_consistent(records)
    variant, effort_point = Variant(**settings["variant"]), settings["effort_point"]
    if variant.cuts > len(settings["parameters"]):
        raise ValueError("its estimates do not match its model")
    model = MoltModel.restore(
        records,
        MoltSettings(**settings["settings"]),
        variant,
        settings["reason"],
        None if effort_point is None else np.array(effort_point, dtype=float),
    )
    result = _RESULTS[settings["method"]](**settings["result"] | saved.arrays)
    names, shape = model.parameters.names, result.values.shape
    if settings["parameters"] != names or shape[2:] != (len(names),) or not result.values.size:
        raise ValueError("its estimates do not match its model")
    warnings = [unpack_finding(**finding) for finding in settings["warnings"]]
    fit = MoltFit(model, result, warnings, saved.version)
    if isinstance(result, Maximum):
        numbers = [result.log_likelihood, result.free_parameters]
        numbers += [result.std_errors[name] for name in fit.parameter_names]
        is_square = result.covariance.shape == (len(names), len(names))
        if not (is_square and all(isinstance(number, Real) for number in numbers)):
            raise ValueError("its standard errors do not match its model")
    description.facts(fit)  # A wrong setting should fail here, and not in later use.
    return fit


def _require_consistent(records: Records) -> None:
    """Numbers in the file size arrays, so they must be in range before anything uses them."""
    table = records.table
    is_numbered = "animal" not in table.columns or (
        table["animal"].dtype.is_integer()
        and table["animal"].is_between(0, table.height - 1).all(ignore_nulls=False)
    )
    is_classed = isinstance(table["state"].dtype, pl.Enum) and not table["state"].has_nulls()
    if records.covariates.height != table.height or not (is_numbered and is_classed):
        raise ValueError("its records are inconsistent")
