"""The running account of a table while it is being cleaned."""

import numpy as np
import polars as pl

from phenomolt.arrays import Flags
from phenomolt.findings import Citation, DataError, Finding
from phenomolt.records.records import dropped_rows
from phenomolt.tables import factorize, to_numbers
from phenomolt.text import plural


class Ledger:
    """Each step works on all rows, and strikes some out here. A row keeps its first reason."""

    def __init__(self, rows: pl.Series) -> None:
        self.rows = rows
        self.kept: Flags = np.ones(rows.len(), dtype=bool)
        self.dropped: list[pl.DataFrame] = []
        self.findings: list[Finding] = []

    def count(self, mask: Flags) -> int:
        """How many of the masked rows are still in."""
        return int(np.count_nonzero(mask & self.kept))

    def cite(self, mask: Flags, values: pl.Series | None = None) -> Citation:
        positions = np.flatnonzero(mask & self.kept)
        return Citation.of(self.rows[positions], None if values is None else values[positions])

    def drop(self, mask: Flags, reason: str, values: pl.Series | None = None) -> None:
        leaving = mask & self.kept
        if leaving.any():
            chosen = pl.Series(leaving)
            offending = None if values is None else values.filter(chosen)
            self.dropped.append(dropped_rows(self.rows.filter(chosen), reason, offending))
            self.kept &= ~leaving

    def reject(self, mask: Flags, reason: str, values: pl.Series, code: str, advice: str) -> None:
        """Drop faulty rows with a warning. If most values are faulty, the column is misread."""
        count = self.count(mask)
        if not count:
            return
        cited = self.cite(mask, values)
        if 2 * count > self.count(filled(values)):
            raise DataError(f"Column {values.name!r} cannot be used ({reason}): {cited}. {advice}")
        self.report(code, f"Left out {plural(count, 'record')} ({reason})", advice, cited)
        self.drop(mask, reason, values)

    def report(self, code: str, statement: str, advice: str, cited: Citation | None = None) -> None:
        self.findings.append(Finding(code, statement, advice, cited=cited))

    def note(
        self, code: str, statement: str, advice: str = "", cited: Citation | None = None
    ) -> None:
        self.findings.append(Finding(code, statement, advice, "note", cited))


def matches(column: pl.Series, pattern: str) -> Flags:
    """Where a code fits the pattern. A whole number counts as its digits, however it is spelled."""
    positions, values = factorize(column)
    text = values.cast(pl.String).str.normalize("NFKC")
    digits = to_numbers(text, strict=False).cast(pl.String).str.strip_suffix(".0")
    return digits.fill_null(text).str.contains(pattern).fill_null(False).to_numpy()[positions]


def filled(column: pl.Series) -> Flags:
    """Where a column is neither null nor NaN."""
    if column.dtype.is_float():
        return ~np.isnan(column.to_numpy())
    return column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(column), bool)
