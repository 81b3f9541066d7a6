"""Clean molt records, and the account of how they came from a table."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from phenomolt.arrays import Flags
from phenomolt.findings import Citation, Finding
from phenomolt.records.calendar import Calendar
from phenomolt.records.options import RecordOptions

STATES = ("old", "active", "new", "inactive")
STATE = pl.Enum(STATES)
OLD, ACTIVE, NEW, INACTIVE, UNKNOWN = range(5)

NOTHING_DROPPED = pl.DataFrame(schema={"row": pl.UInt32, "reason": pl.String, "value": pl.String})


@dataclass(frozen=True, eq=False)
class Records:
    """What a model needs from a table.

    `table` has `row` (from 1, below the header), `day`, `state` and `score` (0 for old, 1 for new,
    null when unknown). Where they apply it also has `stage` (from 0), `suspended`, `animal` (an id
    within one season, numbered from 0 without gaps), `id`, `season` and `date`. `covariates` has
    the same rows, under the user's names. `dropped` has `row`, `reason` and the offending `value`.
    """

    table: pl.DataFrame
    covariates: pl.DataFrame
    dropped: pl.DataFrame
    options: RecordOptions
    findings: tuple[Finding, ...] = ()
    calendar: Calendar | None = None

    def __len__(self) -> int:
        return self.table.height

    def without(self, mask: Flags | pl.Series, reason: str) -> "Records":
        """Move the masked rows to `dropped`."""
        leaving = pl.Series(mask)
        if not leaving.any():
            return self
        gone = dropped_rows(
            self.table["row"].filter(leaving), reason, self.table["state"].filter(leaving)
        )
        table = self.table.filter(~leaving)
        if "animal" in table.columns:
            table = table.with_columns(renumber(table["animal"].to_numpy()))
        return replace(
            self,
            table=table,
            covariates=self.covariates.filter(~leaving),
            dropped=in_row_order([self.dropped, gone]),
        )

    def state_counts(self) -> dict[str, int]:
        counts = np.bincount(self.table["state"].to_physical().to_numpy(), minlength=len(STATES))
        return dict(zip(STATES, counts.tolist(), strict=True))

    def account(self) -> str:
        """The records used and those left out, by reason. `findings` say what was changed."""
        states = ", ".join(f"{n:,} {state}" for state, n in self.state_counts().items() if n)
        used = f"{len(self):,} of {len(self) + self.dropped.height:,} records used ({states})"
        if "animal" in self.table.columns:
            captures = np.bincount(self.table["animal"].to_numpy())
            used += f", from {len(captures):,} animals, {(captures > 1).sum():,} seen again"
        return "\n".join([f"{used}.", *(f"  {line}" for line in describe_dropped(self.dropped))])


def dropped_rows(rows: pl.Series, reason: str, values: pl.Series | None = None) -> pl.DataFrame:
    frame = rows.to_frame("row")
    value = pl.lit(None if values is None else values).cast(pl.String)
    return frame.with_columns(reason=pl.lit(reason), value=value)


def in_row_order(dropped: list[pl.DataFrame]) -> pl.DataFrame:
    filled = [part for part in dropped if part.height]
    if len(filled) > 1:
        return pl.concat(filled).sort("row")
    return filled[0] if filled else NOTHING_DROPPED


def describe_dropped(dropped: pl.DataFrame) -> list[str]:
    """A line for each reason, the commonest first."""
    parts = dropped.partition_by("reason") if dropped.height else []
    return [
        f"{part.height:,} left out, {part['reason'][0]}: "
        + str(Citation.of(part["row"], None if part["value"].has_nulls() else part["value"]))
        for part in sorted(parts, key=lambda part: -part.height)
    ]


def renumber(animals: np.ndarray) -> pl.Series:
    """Animal numbers from 0 without gaps, in the same order."""
    is_used = np.bincount(animals) > 0
    return pl.Series("animal", (np.cumsum(is_used, dtype=np.uint32) - np.uint32(1))[animals])
