"""A user's table as regular sequences, one for each animal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from phenomolt.arguments import require_duration
from phenomolt.arrays import Floats, Integers
from phenomolt.findings import DataError
from phenomolt.hsmm.data.clock import Clock, read_times, to_ticks
from phenomolt.hsmm.families.channels import MOST_LEVELS, Channel
from phenomolt.tables import Source, Table, clean_text, find_column, is_text, to_numbers, unreadable
from phenomolt.text import cell_text

MOST_STEPS = 30_000_000
# A gap that is longer than this, and ten times the table, is taken for a mistake.
LONGEST_GAP = 50_000
# Squares of values must stay far inside the range of floats.
LARGEST_VALUE = 1e100
# The share of a step by which a time may be early or late.
JITTER = 0.1

_STRETCHES = 12
_TRUTH = {"true": "1", "yes": "1", "t": "1", "y": "1", "false": "0", "no": "0", "f": "0", "n": "0"}


@dataclass(frozen=True)
class Reading:
    """How to read a table: the columns with a role, and the time axis."""

    id: str | None = None
    time: str | None = None
    known: str | None = None
    origin: Any = None
    step: Any = None
    date_format: str | None = None


@dataclass(frozen=True)
class Sequences:
    """Steps are numbered through all animals. They include gaps, and the lead from an origin.

    `table` has the user's rows in order, and `steps` has the step of each. `bounds` and
    `row_bounds` hold each animal's first step and first row, and then the totals.
    """

    table: pl.DataFrame
    channels: tuple[Channel, ...]
    reading: Reading
    clock: Clock
    ticks: Floats
    steps: Integers
    bounds: Integers
    row_bounds: Integers

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    @property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)

    @property
    def first_steps(self) -> Integers:
        return self.steps[self.row_bounds[:-1]]

    @property
    def last_steps(self) -> Integers:
        return self.steps[self.row_bounds[1:] - 1]

    @cached_property
    def ids(self) -> pl.Series:
        if self.reading.id is None:
            return pl.Series([None], dtype=pl.String)
        return self.table[self.reading.id].gather(self.row_bounds[:-1])

    @cached_property
    def values(self) -> list[Floats]:
        """For each channel, a (step, column) array with NaN for what is missing."""
        grids = []
        for channel in self.channels:
            grid = np.full((self.size, len(channel.columns)), np.nan)
            for index, name in enumerate(channel.columns):
                column = self.table[name]
                if channel.kind == "categorical":
                    column = column.cast(pl.Enum(channel.levels)).to_physical()
                grid[self.steps, index] = column.cast(pl.Float64).to_numpy()
            grids.append(grid)
        return grids

    @cached_property
    def known(self) -> Integers:
        """Each step's known state, counted from 0, or else -1."""
        known = np.full(self.size, -1)
        if self.reading.known is not None:
            known[self.steps] = self.table[self.reading.known].fill_null(0).to_numpy() - 1
        return known

    def only(self, animals: Sequence[int]) -> "Sequences":
        """Just these animals, which are given by position and in order."""
        if len(animals) == self.count:
            return self
        kept = np.asarray(animals)
        rows = np.concatenate([np.arange(*self.row_bounds[animal : animal + 2]) for animal in kept])
        heights = self.row_bounds[kept + 1] - self.row_bounds[kept]
        bounds = np.append(0, np.cumsum(self.bounds[kept + 1] - self.bounds[kept]))
        return replace(
            self,
            table=self.table.slice(rows[0], len(rows)) if len(kept) == 1 else self.table[rows],
            ticks=self.ticks[rows],
            steps=self.steps[rows] + np.repeat(bounds[:-1] - self.bounds[kept], heights),
            bounds=bounds,
            row_bounds=np.append(0, np.cumsum(heights)),
        )

    def padded(self, extra: Integers) -> "Sequences":
        """With this many missing steps after each animal's record."""
        shifts = np.append(0, np.cumsum(extra))
        steps = self.steps + np.repeat(shifts[:-1], np.diff(self.row_bounds))
        return replace(self, steps=steps, bounds=self.bounds + shifts)

    def stretches(self, size: int) -> "Sequences":
        """Evenly spread stretches of about `size` steps in all, each as an animal of its own."""
        length = size // _STRETCHES
        offsets = np.linspace(0, self.table.height - length, _STRETCHES).astype(int).clip(0)
        rows = np.unique(offsets[:, None] + np.arange(min(length, self.table.height)))
        begins = np.isin(rows, np.union1d(offsets, self.row_bounds))
        steps = np.where(begins, 1, np.diff(self.steps[rows], prepend=0)).cumsum() - 1
        return replace(
            self,
            table=self.table[rows],
            ticks=self.ticks[rows],
            steps=steps,
            bounds=np.append(steps[begins], steps[-1] + 1),
            row_bounds=np.append(np.flatnonzero(begins), len(rows)),
        )

    def ticks_at(self, animals: Integers, steps: Floats) -> Floats:
        """The times of these steps, which may lie outside those animals' records."""
        rows = np.searchsorted(self.steps, steps, side="right") - 1
        rows = rows.clip(self.row_bounds[animals], self.row_bounds[animals + 1] - 1)
        return self.ticks[rows] + (steps - self.steps[rows]) * self.clock.step

    def name_animal(self, index: int) -> str:
        return "the record" if self.reading.id is None else f"animal {self.ids[int(index)]!r}"


def read(source: Source, channels: Sequence[Channel], reading: Reading) -> Sequences:
    columns = [column for channel in channels for column in channel.columns]
    roles = {role: getattr(reading, role) for role in ("id", "time", "known")}
    roles = {role: name for role, name in roles.items() if name is not None}
    for role, name in roles.items():
        if not isinstance(name, str):
            raise DataError(f"`{role}` must be the name of a column, not {name!r}.")
    wanted = [(name, role) for role, name in roles.items()] + [(c, "channels") for c in columns]
    opened = Table.open(source, expect=[name for name, _ in wanted])
    found = {find_column(opened.names, name, role): name for name, role in wanted}
    if len(found) < len(wanted):
        raise DataError("`id`, `time`, `known` and `channels` must all name different columns.")
    table, row_numbers = opened.read(opened.names)
    if table.is_empty():
        raise DataError("The table has no rows.")
    table, row_numbers = _sort(table.rename(found), row_numbers, reading)
    cite = _Citation(table, row_numbers, reading)
    channels = tuple(_with_levels(channel, table) for channel in channels)
    table = table.with_columns(
        _read_values(table[column], channel, cite)
        for channel in channels
        for column in channel.columns
    )
    if reading.known is not None:
        known = _read_numbers(table[reading.known], cite)
        cite.refuse(known, (known < 1) | (known % 1 != 0) | (known > 255), "states counted from 1")
        table = table.with_columns(known.cast(pl.Int64))
    return _lay_out(table, channels, reading, cite)


def _sort(table: pl.DataFrame, rows: pl.Series, reading: Reading) -> tuple[pl.DataFrame, pl.Series]:
    if reading.time is not None:
        table = table.with_columns(
            read_times(table[reading.time], reading.date_format).alias(reading.time)
        )
    if reading.id is not None and table[reading.id].dtype == pl.Categorical:
        table = table.with_columns(table[reading.id].cast(pl.String))
    keys = [name for name in (reading.id, reading.time) if name is not None]
    for key in keys:
        column = table[key]
        blank = (
            ~column.is_finite().fill_null(False) if column.dtype.is_float() else column.is_null()
        )
        if blank.any():
            raise DataError(
                f"Column {key!r} is blank in {blank.sum():,} of the rows, first in row "
                f"{rows.filter(blank)[0]}. Fill those rows in or remove them."
            )
    if not keys:
        return table, rows
    by = pl.DataFrame([table[key].alias(f"key_{place}") for place, key in enumerate(keys)])
    order = by.select(pl.arg_sort_by(by.columns, maintain_order=True)).to_series()
    return (table, rows) if order.is_sorted() else (table[order], rows.gather(order))


@dataclass(frozen=True)
class _Citation:
    table: pl.DataFrame
    row_numbers: pl.Series
    reading: Reading

    def row(self, index: int | np.integer) -> str:
        index, parts = int(index), []
        if self.reading.id is not None:
            parts.append(f"animal {self.table[self.reading.id][index]!r}")
        if self.reading.time is not None:
            time = self.table[self.reading.time][index]
            parts.append(f"time {time.isoformat(' ') if hasattr(time, 'hour') else time}")
        return ", ".join([*parts, f"row {self.row_numbers[index]}"])

    def refuse(self, column: pl.Series, wrong: Any, needed: str) -> None:
        rows = pl.Series(wrong).fill_null(False).arg_true()
        if rows.len():
            value = column[rows[0]]
            shown = f"{value:.15g}" if isinstance(value, float) else repr(cell_text(value)[:40])
            others = f", and {rows.len() - 1:,} more such values" if rows.len() > 1 else ""
            raise DataError(
                f"Column {column.name!r} has the value {shown} ({self.row(rows[0])}){others}. "
                f"It must hold {needed}. Leave a missing value blank."
            )


def _read_numbers(column: pl.Series, cite: _Citation) -> pl.Series:
    numbers = to_numbers(column, strict=False)
    if numbers.null_count() > column.null_count():
        cite.refuse(column, unreadable(column, numbers), "finite numbers")
    return numbers


def _as_levels(column: pl.Series) -> pl.Series:
    """Categories as text, in which 2.0 and 2 are the same."""
    return clean_text(column.cast(pl.String)).str.replace(r"^(-?\d+)\.0$", "$1")


def _with_levels(channel: Channel, table: pl.DataFrame) -> Channel:
    if channel.kind != "categorical" or channel.levels:
        return channel
    levels = _as_levels(table[channel.label]).drop_nulls().unique().sort()
    if levels.len() > MOST_LEVELS:
        raise DataError(
            f"Column {channel.label!r} has {levels.len():,} categories, and at most {MOST_LEVELS} "
            "can be fitted. Merge some, or choose a family for numbers."
        )
    return replace(channel, levels=tuple(levels) or ("missing",))


def _read_values(column: pl.Series, channel: Channel, cite: _Citation) -> pl.Series:
    if channel.kind == "categorical":
        levels = _as_levels(column)
        cite.refuse(levels, ~levels.is_in(channel.levels), f"one of {list(channel.levels)}")
        return levels
    if channel.kind == "bernoulli" and is_text(column):
        column = column.cast(pl.String).str.to_lowercase().replace(_TRUTH)
    numbers = _read_numbers(column, cite)
    values = numbers.to_numpy()
    cite.refuse(numbers, abs(values) > LARGEST_VALUE, f"numbers under {LARGEST_VALUE:g}")
    if channel.family.support is not None:
        outside = ~np.isnan(values) & ~np.asarray(channel.family.support(values), dtype=bool)
        cite.refuse(numbers, outside, f"{channel.support_text} (family {channel.family.name})")
    whole = channel.kind in ("bernoulli", "poisson", "negative_binomial")
    return numbers.cast(pl.Int64) if whole else numbers


def _lay_out(
    table: pl.DataFrame, channels: tuple[Channel, ...], reading: Reading, cite: _Citation
) -> Sequences:
    firsts = np.array([0])
    if reading.id is not None:
        firsts = table[reading.id].is_first_distinct().arg_true().to_numpy().astype(np.int64)
    row_bounds = np.append(firsts, table.height)
    if reading.time is None:
        ticks = np.arange(1.0, table.height + 1) - np.repeat(firsts, np.diff(row_bounds))
        clock = Clock(pl.Int64(), 1.0)
    else:
        ticks = to_ticks(table[reading.time])
        clock = Clock(table[reading.time].dtype, 1.0)
    intervals = np.diff(ticks, prepend=np.nan)
    intervals[firsts] = np.nan
    if (intervals == 0).any():
        raise DataError(
            f"Two rows have the same time ({cite.row(np.argmax(intervals == 0))}). "
            + (
                "Keep one row for each time."
                if reading.id
                else "If there are several animals, name the `id` column."
            )
        )
    if reading.time is not None:
        clock = replace(clock, step=_step(intervals, clock, reading.step))
    strides = np.rint(intervals / clock.step)
    uneven = (abs(intervals / clock.step - strides) > JITTER) | (strides == 0)
    if uneven.any():
        raise DataError(
            f"The times must lie on regular steps of {clock.describe_step()}, but {uneven.sum():,} "
            f"do not, such as {cite.row(uneven.argmax())}. If the step is another, give `step`. "
            "`phenomolt track` makes a regular table from raw tag data."
        )
    leads = np.zeros(len(firsts))
    if reading.origin is not None:
        leads = np.floor(
            (ticks[firsts] - clock.origins(reading.origin, ticks[firsts])) / clock.step + JITTER
        )
        if not (leads >= 0).all():
            early = cite.row(firsts[np.argmin(leads >= 0)])
            raise DataError(
                f"`origin` is {reading.origin!r}, but a record begins earlier ({early})."
            )
    strides[firsts] = leads + 1
    if strides.max() > max(LONGEST_GAP, 10 * table.height):
        raise DataError(
            f"A gap of {strides.max() - 1:,.0f} steps of {clock.describe_step()}, far more "
            "than all "
            f"the rows, ends at {cite.row(strides.argmax())}. Check that time, `step` and "
            "`origin`, or give each deployment its own id."
        )
    if strides.sum() > MOST_STEPS:
        raise DataError(
            f"With steps of {clock.describe_step()}, the records span {strides.sum():,.0f} steps, "
            f"and the limit is {MOST_STEPS:,}. The longest gap ends at "
            f"{cite.row(strides.argmax())}."
        )
    steps = np.cumsum(strides).astype(np.int64) - 1
    bounds = np.append(0, steps[row_bounds[1:] - 1] + 1)
    return Sequences(table, channels, reading, clock, ticks, steps, bounds, row_bounds)


def _step(intervals: Floats, clock: Clock, given: Any) -> float:
    """The step that was given, or else the commonest interval between rows."""
    if given is not None and clock.is_calendar:
        return float(require_duration("step", given))
    if given is not None:
        if not isinstance(given, int | float | np.number) or not 0 < given < np.inf:
            raise DataError(
                f"The times are plain numbers, so `step` must be one too, not {given!r}."
            )
        return float(given)
    intervals = intervals[~np.isnan(intervals)]
    if not len(intervals) or intervals.min() == intervals.max():
        return float(intervals[0]) if len(intervals) else 1.0
    # Intervals that differ only by jitter are counted together.
    ordered = np.sort(intervals)
    ends = np.searchsorted(ordered, ordered * (1 + 2 * JITTER), side="right")
    first = int(np.argmax(ends - np.arange(len(ordered))))
    return float(ordered[(first + ends[first] - 1) // 2])
