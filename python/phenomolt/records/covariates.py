"""The user's own columns, typed for formulas and groups."""

from collections import defaultdict

import polars as pl

from phenomolt.records.ledger import Ledger
from phenomolt.tables import (
    Missing,
    factorize,
    is_text,
    refuse_placeholders,
    to_covariate,
    to_numbers,
)

_MOSTLY = 0.9


def type_covariate(
    column: pl.Series, is_label: bool, rows: pl.Series, missing: Missing | None, ledger: Ledger
) -> pl.Series:
    """Numbers are checked for codes that mean blank, and text for slips that add levels."""
    typed = to_covariate(column, is_label)
    if typed.dtype.is_numeric() and not is_label:
        refuse_placeholders(typed, missing, rows, may_be_zero=False)
    if not is_text(typed):
        return typed
    positions, levels = factorize(typed)
    is_number = to_numbers(levels, strict=False).is_not_null()
    if not is_label and _MOSTLY <= is_number.to_numpy()[positions].mean() < 1:
        others = levels.filter(~is_number).head(5).to_list()
        ledger.report(
            "mostly_numbers",
            f"Column {column.name!r} is treated as categories, because it holds {others} among "
            "its numbers.",
            "If it is a measurement, list those values in `missing`.",
        )
    if alike := look_alikes(levels):
        ledger.report(
            "similar_levels",
            f"Column {column.name!r} has values that differ only in spelling, and count as "
            f"different: {alike}.",
            "If they mean the same, spell them alike.",
        )
    return typed


def look_alikes(levels: pl.Series) -> str:
    """The first few sets of values that differ only by case, spacing or a final point."""
    plain = levels.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s|\.$", "")
    if plain.n_unique() == levels.len():
        return ""
    spellings = defaultdict(list)
    for key, level in zip(plain, levels, strict=True):
        spellings[key].append(repr(level))
    return "; ".join([" and ".join(sorted(s)) for s in spellings.values() if len(s) > 1][:3])
