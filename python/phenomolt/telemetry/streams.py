"""A user's table of tag data, whose columns are found by their roles."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from phenomolt import tables
from phenomolt.findings import DataError
from phenomolt.telemetry import clocks
from phenomolt.telemetry.settings import Reading
from phenomolt.text import listing

# The spellings of Wildlife Computers, Movebank, Argos, aniMotum and crawl, in order of preference.
# Case, spaces, dots, hyphens and underscores do not count.
_SPELLINGS = {
    "id": "id deployid individual-local-identifier tag-local-identifier individual_id tag_id ptt "
    "platform_id animal_id name",
    "tag": "tag-local-identifier tag_id ptt platform_id tag",
    "individual": "individual-local-identifier animal-local-identifier animal_id individual_id "
    "animal",
    "time": "time date_time datadatetime timestamp utc_datetime date passdate loc_date utc_date",
    "date": "date day passdate utc_date gmt_date date_time timestamp",
    "clock": "passtime utc_time gmt_time time_utc time_gmt time_of_day",
    "start": "deploy-on-date deploy-on-timestamp deploy_on deploy_date deployment_date "
    "deploy_start deployment_start start_date start",
    "end": "deploy-off-date deploy-off-timestamp deploy_off deploy_end deployment_end end_date end",
    "longitude": "longitude lon long location-long",
    "latitude": "latitude lat location-lat",
    "x": "x easting",
    "y": "y northing",
    "quality": "quality lc argos:lc argos_lc location_class location_quality loc_quality",
    "semi_major": "semi_major error_semimajor_axis smaj argos:semi-major argos_semi_major "
    "semi_major_axis",
    "semi_minor": "semi_minor error_semiminor_axis smin argos:semi-minor argos_semi_minor "
    "semi_minor_axis",
    "orientation": "orientation error_ellipse_orientation eor argos:orientation argos_orientation "
    "ellipse_orientation",
    "kind": "histtype type sensor-type sensor_type_id what",
    "visible": "visible",
    "percent_dry": "percent_dry pct_dry",
    "dives": "dives num_dives n_dives count",
    "bin": "bin",
}
USUAL_NAMES = {role: spellings.split() for role, spellings in _SPELLINGS.items()}
TABLES = ("deployments", "argos", "gps", "percent_dry", "dives")

# Names that mark a header. The other roles have names, such as x and day, that any title may hold.
_TELLING = ("id", "time", "longitude", "latitude", "percent_dry", "dives")
_BIN_COLUMN = re.compile(r"bin\d+")


@dataclass(frozen=True)
class Stream:
    """`name` is one of TABLES, and `file` is the table's place in a folder, if it was in one."""

    name: str
    table: tables.Table
    reading: Reading
    file: str | None = None

    @classmethod
    def open(
        cls, name: str, source: tables.Source, reading: Reading, file: str | None = None
    ) -> "Stream":
        given = filter(None, (reading.columns or {}).values())
        expected = [*given, *(spelling for role in _TELLING for spelling in USUAL_NAMES[role])]
        with _blamed(file or f"the {name} table"):
            table = tables.Table.open(source, expect=expected, encoding=reading.encoding)
        missing = tables.require_missing(reading.missing)
        if isinstance(missing, Mapping):
            missing = {n: own for n, own in missing.items() if tables.match_column(table.names, n)}
        return cls(name, replace(table, missing=missing), reading, file)

    @property
    def title(self) -> str:
        return self.file or f"the {self.name} table"

    @cached_property
    def bins(self) -> list[str]:
        return [name for name in self.table.names if _BIN_COLUMN.fullmatch(tables.fold(name))]

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(tables.fold, self.table.names))

    def has(self, *names: str) -> bool:
        """Whether the table has columns with all these names."""
        return self._folded.issuperset(map(tables.fold, names))

    def given(self, role: str) -> str | None:
        """The column that the user named: None for none at all, and "" if nothing was said."""
        columns = self.reading.columns or {}
        keys = [key for key in (f"{self.name}.{role}", role) if key in columns]
        return (columns[keys[0]] or None) if keys else ""

    def find(self, role: str) -> str | None:
        """A name given for all tables may be absent from some, which then use the usual ones."""
        if (wanted := self.given(role)) is None:
            return None
        usual = USUAL_NAMES[role]
        if role == "id" and self.has("name", "range"):
            usual = ["name"]  # In a Fastloc file, Id numbers the satellites.
        if role == "quality" and self.has("passdate"):
            usual = [*usual, "class"]
        with _blamed(self.title):
            if f"{self.name}.{role}" in (self.reading.columns or {}) and self.file is None:
                return tables.find_column(self.table.names, wanted, role)
            name = next(filter(self.has, filter(None, [wanted, *usual])), None)
            return name and tables.match_column(self.table.names, name)

    def read(
        self,
        required: Sequence[str],
        optional: Sequence[str] = (),
        extra: Sequence[str] = (),
        kinds: str | None = None,
    ) -> pl.DataFrame:
        """`row`, `id`, the columns with these roles, and the `extra` ones as numbers.

        If the table has a `kind`, only the rows in which it matches the pattern `kinds` are read.
        """
        is_one_animal = self.given("id") is None
        required = [*required] if is_one_animal else ["id", *required]
        found = {role: self.find(role) for role in [*required, *optional]}
        for role in required:
            if found[role] is None:
                self._refuse_without(role)
        names = {role: name for role, name in found.items() if name} | {n: n for n in extra}
        with _blamed(self.title):
            # Most rows of a histogram's 72 bins are blank.
            frame, rows = self.table.read(
                list(dict.fromkeys(names.values())), needing=names.get("dives")
            )
            table = pl.DataFrame({"row": rows} | {role: frame[n] for role, n in names.items()})
            if "dives" in names:
                table = table.drop_nulls("dives")
            if kinds and "kind" in names:
                table = table.filter(_keywords(table["kind"]).str.contains(f"(?i){kinds}"))
            try:
                table = self._cast(table, names)
            except DataError:
                # Errors cite positions, so each row must be at its own number.
                places = pl.Series(dtype=pl.Int64).clear(rows[-1] if rows.len() else 0)
                places.scatter(table["row"] - 1, pl.int_range(table.height, eager=True))
                self._cast(table.select(pl.all().gather(places)), names)
                raise
        if is_one_animal:
            return table.with_columns(id=pl.lit("1"))
        if not table["id"].count() and self.has("deployid", "ptt"):
            # Wildlife Computers leave DeployID blank unless the tag was given one.
            table = table.with_columns(id=self.labels("ptt", table["row"]))
        return table

    def labels(self, name: str, rows: pl.Series) -> pl.Series:
        """A column as ids, in these rows."""
        with _blamed(self.title):
            return _ids(self._column(tables.find_column(self.table.names, name), rows))

    def matches(self, where: pl.Expr | str) -> pl.Series:
        """The numbers of the rows that meet a condition."""
        with _blamed(self.title):
            names = self.table.names
            wanted = tables.filter_columns(where, names)
            found = {name: tables.find_column(names, name, "where") for name in wanted}
            frame, rows = self.table.read(list(set(found.values())))
            columns = {name: frame[own] for name, own in found.items()}
            return rows.filter(tables.filter_mask(where, columns))

    def _column(self, name: str, rows: pl.Series) -> pl.Series:
        frame, numbers = self.table.read([name])
        places = numbers.search_sorted(rows).cast(pl.Int64).set(rows.is_null(), None)
        return frame.to_series().gather(places)

    def _cast(self, table: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
        def cast(role: str, column: pl.Series) -> pl.Series:
            if role == "time":
                return self._times(column, table["row"])
            if role in ("start", "end"):
                return tables.to_timestamps(column, self.reading.date_format)
            if role in ("id", "tag", "individual"):
                return _ids(column)
            if role in ("quality", "kind", "bin"):
                return _keywords(column)
            if role == "percent_dry" and column.dtype == pl.String:
                column = column.str.strip_suffix("%")
            return tables.to_numbers(column)

        return table.with_columns(
            cast(role, table[role].alias(name)).alias(role) for role, name in names.items()
        )

    def _times(self, column: pl.Series, rows: pl.Series) -> pl.Series:
        """The column may hold whole times, or dates or times of day that another completes."""
        format = self.reading.date_format
        if clocks.holds_clock(column):
            day = self.find("date")
            if day in (None, column.name):
                raise DataError(
                    f"Column {column.name!r} holds only times of day. Name the column of dates "
                    "under 'date' in `columns`."
                )
            return clocks.join(self._column(str(day), rows), column, format)
        clock = self.find("clock")
        if not (clock and self.given("clock")):
            times = tables.to_timestamps(column, format)
            if not clocks.all_at_midnight(times) or self.given("clock") is None:
                return times
            clock = clock or clocks.find_clock(self.table)
        return clocks.join(column, self._column(clock, rows), format) if clock else times

    def _refuse_without(self, role: str) -> None:
        single = ", or as None if all rows are of one animal" if role == "id" else ""
        raise DataError(
            f"{self.file or f'The {self.name} table'} has no column for `{role}`, such as "
            f"{self.given(role) or USUAL_NAMES[role][0]!r}. "
            f"Name it under {role!r} in `columns`{single}. "
            f"The table has {listing(self.table.names, 30)}."
        )


class Part(NamedTuple):
    """A table, and its rows under the names that the later steps use."""

    stream: Stream
    rows: pl.DataFrame


def open_streams(sources: Mapping[str, tables.Source], reading: Reading) -> list[Stream]:
    """The tables that are not None."""
    given = {name: source for name, source in sources.items() if source is not None}
    return [Stream.open(name, source, reading) for name, source in given.items()]


def require_named_columns(streams: Sequence[Stream], reading: Reading) -> None:
    """Each column that an option names must be in at least one of the tables that it is for."""
    missing = reading.missing if isinstance(reading.missing, Mapping) else {}
    named = [("", name, "`missing` names") for name in missing]
    for key, name in (reading.columns or {}).items():
        table, _, role = key.rpartition(".")
        if role not in USUAL_NAMES or table not in ("", *TABLES):
            raise DataError(
                f"`columns` has the key {key!r}. A key is one of {', '.join(USUAL_NAMES)}, "
                f"alone or after a table's name, as in 'gps.time'."
            )
        named.append((table, name or "", f"`columns` gives for {key!r}"))
    for table, name, option in named:
        meant = [stream for stream in streams if table in ("", stream.name)]
        if name and meant and not any(stream.has(name) for stream in meant):
            raise DataError(f"No table has the column {name!r} that {option}.")


def _ids(column: pl.Series) -> pl.Series:
    return _respelled(column, lambda values: tables.to_labels(values).cast(pl.String))


def _keywords(column: pl.Series) -> pl.Series:
    return _respelled(
        column, lambda values: values.cast(pl.String).str.normalize("NFKC").str.strip_chars_end(".")
    )


def _respelled(column: pl.Series, spell: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """A column as text. Only its distinct values are looked at, since they are few."""
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary, pl.Object):
        raise DataError(f"Column {column.name!r} holds {column.dtype}, where text is needed.")
    values = column.unique()
    text, written, tidy = column.cast(pl.String), values.cast(pl.String), spell(values)
    return text if tidy.equals(written) else text.replace(written, tidy)


@contextmanager
def _blamed(title: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if str(error).startswith(f"In {title}"):
            raise
        raise DataError(f"In {title}: {error}") from error
