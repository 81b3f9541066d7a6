"""What a saved fit holds, stated apart from the classes that hold it in memory.

A schema maps each saved key to its types. Renaming a field of a class therefore breaks a test, and
not users' files. Changing a schema needs a new `storage.FORMAT`, and a migration from the old one.
"""

from collections.abc import Mapping
from typing import Any

from phenomolt.findings import Citation, Finding
from phenomolt.modeling.estimation import Maximum, Sample
from phenomolt.modeling.priors import Prior
from phenomolt.storage import Saved

Schema = Mapping[str, Any]
Number = int | float
Items = list | tuple

_FINDING = {"code": str, "message": str, "advice": str, "severity": str, "cited": dict | None}
_CITATION = {"rows": Items, "count": int, "values": Items}
_PRIOR = {"family": str, "arguments": Items, "lower": Number, "upper": Number, "on_link": bool}
_SAMPLE = {"divergences": int, "sampler": str, "seed": int}
_MAXIMUM = {"std_errors": dict, "log_likelihood": Number, "free_parameters": Number}


def write(record: object, schema: Schema) -> dict[str, Any]:
    """The attributes of `record` that have the schema's names."""
    return {key: getattr(record, key) for key in schema}


def read(entry: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """A checked copy, with tuples for lists. Only a key that may be None may be absent."""
    if unknown := entry.keys() - schema.keys():
        raise ValueError(f"it has the unknown setting {min(unknown)!r}")
    for key, types in schema.items():
        if not isinstance(entry.get(key), types):
            raise ValueError(f"its setting {key!r} is {entry.get(key)!r:.40}")
    found = {key: entry.get(key) for key in schema}
    return {key: tuple(x) if isinstance(x, list) else x for key, x in found.items()}


def write_finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "message": finding.statement,
        "advice": finding.advice,
        "severity": finding.severity,
        "cited": finding.cited and write(finding.cited, _CITATION),
    }


def read_finding(entry: Mapping[str, Any]) -> Finding:
    """Format 1 has no `cited`, and its messages name their rows."""
    code, message, advice, severity, cited = read(entry, _FINDING).values()
    if cited is not None:
        cited = Citation(**read(cited, _CITATION))
    return Finding(code, message, advice, severity, cited)


def write_prior(prior: Prior) -> dict[str, Any]:
    return write(prior, _PRIOR)


def read_prior(entry: Mapping[str, Any]) -> Prior:
    return Prior(**read(entry, _PRIOR))


def write_result(result: Sample | Maximum) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings `method` and `result`, and the arrays."""
    if isinstance(result, Sample):
        drawn = {} if result.unwidened is None else {"unwidened": result.unwidened}
        arrays = {"values": result.values, **drawn}
        return {"method": "bayes", "result": write(result, _SAMPLE)}, arrays
    arrays = {"values": result.values, "covariance": result.covariance}
    return {"method": "ml", "result": write(result, _MAXIMUM)}, arrays


def read_result(saved: Saved, parameter_count: int) -> Sample | Maximum:
    values, entry = saved.arrays["values"], saved.settings["result"]
    if values.shape[2:] != (parameter_count,) or not values.size:
        raise ValueError("its estimates do not match its model")
    if {"bayes": True, "ml": False}[saved.settings["method"]]:
        return Sample(values, unwidened=saved.arrays.get("unwidened"), **read(entry, _SAMPLE))
    maximum = Maximum(values=values, covariance=saved.arrays["covariance"], **read(entry, _MAXIMUM))
    are_numbers = all(isinstance(error, Number) for error in maximum.std_errors.values())
    rows, *columns = maximum.covariance.shape
    if rows != parameter_count or len(columns) != 1 or columns[0] > rows or not are_numbers:
        raise ValueError("its standard errors do not match its model")
    return maximum
