"""How phenomolt tells users that something is wrong or worth knowing."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

_SHOWN_ROWS = 3
_KEPT_ROWS = 1000
_SHOWN_CHARACTERS = 40


class DataError(ValueError):
    """The input cannot be used. The message names the cause and what to do about it."""


class TooFewRecords(DataError):
    """A group has too little data to be fitted, which is no sign of a wrong argument."""


@dataclass(frozen=True)
class Citation:
    """Rows of a user's table. It prints as "row 3 ('x'), row 9 ('y') and 12 more".

    `rows` holds the first thousand of all `count`, and `values` what the first few contain.
    """

    rows: tuple[int, ...]
    count: int
    values: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: Any, values: Iterable[Any] | None = None) -> "Citation":
        """From a series, array or list of row numbers."""
        shown = () if values is None else islice(values, _SHOWN_ROWS)
        texts = tuple(str(value)[:_SHOWN_CHARACTERS] for value in shown)
        return cls(tuple(map(int, rows[:_KEPT_ROWS])), len(rows), texts)

    def __str__(self) -> str:
        cited = [f"row {row}" for row in self.rows[:_SHOWN_ROWS]]
        if self.values:
            cited = [f"{row} ({value!r})" for row, value in zip(cited, self.values, strict=True)]
        more = self.count - _SHOWN_ROWS
        return ", ".join(cited) + (f" and {more:,} more" if more > 0 else "")


@dataclass(frozen=True)
class Finding:
    """Something that a user should know about a result.

    `code` is stable across releases. A warning casts doubt on the result; a note does not. The
    `statement` of a finding that cites rows has no final stop, since they follow it.
    """

    code: str
    statement: str
    advice: str = ""
    severity: Literal["warning", "note"] = "warning"
    cited: Citation | None = None

    @property
    def message(self) -> str:
        """What was found, and in which rows."""
        return self.statement if self.cited is None else f"{self.statement}: {self.cited}."

    @property
    def rows(self) -> tuple[int, ...]:
        """The rows of the table that this is about, up to a thousand."""
        return () if self.cited is None else self.cited.rows

    def __str__(self) -> str:
        return f"{self.severity.capitalize()} [{self.code}]: {self.message} {self.advice}".rstrip()
