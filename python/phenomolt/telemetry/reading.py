"""Tag tables, under the names that the later steps use."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl

from phenomolt import tables
from phenomolt.findings import Citation, DataError
from phenomolt.tables import Source

# A column's name by role, such as {"time": "stamp"}, or by table and role: {"gps.time": "stamp"}.
Columns = Mapping[str, str | None]

# The spellings of Wildlife Computers, Movebank, aniMotum and crawl, in order of preference.
USUAL_NAMES = {
    "id": [
        "id",
        "deployid",
        "individual-local-identifier",
        "tag-local-identifier",
        "tag_id",
        "ptt",
    ],
    "time": ["time", "date_time", "datadatetime", "timestamp", "date"],
    "longitude": ["longitude", "lon", "long", "location-long"],
    "latitude": ["latitude", "lat", "location-lat"],
    "quality": ["quality", "lc", "argos:lc", "location_class"],
    "semi_major": ["semi_major", "error_semimajor_axis", "smaj", "argos:semi-major"],
    "semi_minor": ["semi_minor", "error_semiminor_axis", "smin", "argos:semi-minor"],
    "orientation": ["orientation", "error_ellipse_orientation", "eor", "argos:orientation"],
    "kind": ["type", "sensor-type", "histtype"],
    "percent_dry": ["percent_dry", "pct_dry"],
    "dives": ["dives", "num_dives", "n_dives", "count"],
    "bin": ["bin"],
}
ELLIPSE = ["semi_major", "semi_minor", "orientation"]

_STREAMS = ("argos", "gps", "percent_dry", "dives", "deployments")
_BIN_COLUMN = re.compile(r"bin(\d+)")
_CLOCK = r"^\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([AaPp][Mm])?$"
_CLASS_SYNONYMS = {"-1": "A", "-2": "B", "-3": "Z", "-9": "Z", "GPS": "G", "F": "G"}


class Stream:
    """One of the user's tables, whose columns are found by their roles."""

    def __init__(
        self,
        name: str,
        source: Source,
        columns: Columns | None = None,
        date_format: str | None = None,
    ) -> None:
        self.name, self._date_format = name, date_format
        self._given = _given_names(name, columns or {})
        usual = [spelling for spellings in USUAL_NAMES.values() for spelling in spellings]
        expected = [*filter(None, self._given.values()), *usual]
        with self._blamed():
            self.table = tables.Table.open(source, expect=expected)

    def find(self, role: str) -> str | None:
        """A name given for all tables may be absent from some, which then use the usual ones."""
        names = self.table.names
        with self._blamed():
            if (own := f"{self.name}.{role}") in self._given:
                wanted = self._given[own]
                return None if wanted is None else tables.find_column(names, wanted, role)
            if (wanted := self._given.get(role, "")) is None:
                return None
            matches = (tables.match_column(names, name) for name in [wanted, *USUAL_NAMES[role]])
            return next(filter(None, matches), None)

    def read(
        self, required: Sequence[str], optional: Sequence[str] = (), extra: Sequence[str] = ()
    ) -> pl.DataFrame:
        """`row`, `id`, the columns with these roles, and the `extra` ones as numbers."""
        found = {role: self.find(role) for role in ["id", *required, *optional]}
        one_animal = self._given.get(f"{self.name}.id", self._given.get("id", "")) is None
        for role in required if one_animal else ["id", *required]:
            if found[role] is None:
                self._refuse_without(role)
        names = {role: name for role, name in found.items() if name} | {n: n for n in extra}
        day = self._day_column(names.get("time"))
        with self._blamed():
            frame, rows = self.table.read(list(dict.fromkeys([*names.values(), *day])))
            if day:
                frame = _with_day(frame, names["time"], day[0])
            cast = {role: self._cast(role, frame[name]) for role, name in names.items()}
        table = pl.DataFrame({"row": rows, **cast})
        return table.with_columns(id=pl.lit("1")) if one_animal else table

    def matches(self, where: pl.Expr | str) -> pl.Series:
        """Which rows of `read` meet a condition."""
        with self._blamed():
            names = self.table.names
            wanted = tables.filter_columns(where, names)
            found = {name: tables.find_column(names, name, "where") for name in wanted}
            frame, _ = self.table.read(list(set(found.values())))
            return tables.filter_mask(where, {name: frame[own] for name, own in found.items()})

    def _day_column(self, time: str | None) -> list[str]:
        day = tables.match_column(self.table.names, "date") if time else None
        return [day] if day and day != time else []

    def _cast(self, role: str, column: pl.Series) -> pl.Series:
        if role == "time":
            return tables.to_timestamps(column, self._date_format)
        if role in ("id", "quality", "kind", "bin"):
            if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary, pl.Object):
                raise DataError(
                    f"Column {column.name!r} holds {column.dtype}, where text is needed."
                )
            return column.cast(pl.String)
        return tables.to_numbers(column)

    def _refuse_without(self, role: str) -> None:
        tried = [name for name in [self._given.get(role), *USUAL_NAMES[role]] if name]
        single = ", or as None if all rows are of one animal" if role == "id" else ""
        raise DataError(
            f"The {self.name} table has no column for `{role}`, such as {tried[0]!r}. "
            f"Name it under {role!r} in `columns`{single}. "
            f"The table has {', '.join(map(repr, self.table.names[:30]))}."
        )

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"In the {self.name} table: {error}") from error


def open_streams(
    sources: Mapping[str, Source], columns: Columns | None, date_format: str | None
) -> dict[str, Stream]:
    """The tables that are not None. A name given for all of them must be in at least one."""
    given = {name: source for name, source in sources.items() if source is not None}
    streams = {name: Stream(name, source, columns, date_format) for name, source in given.items()}
    for role, wanted in (columns or {}).items():
        headers = [stream.table.names for stream in streams.values()]
        if wanted and "." not in role and not any(tables.match_column(h, wanted) for h in headers):
            raise DataError(
                f"No table has the column {wanted!r} that `columns` gives for {role!r}."
            )
    return streams


def _given_names(stream: str, columns: Columns) -> Columns:
    for key in columns:
        table, _, role = key.rpartition(".")
        if role not in USUAL_NAMES or table not in ("", *_STREAMS):
            raise DataError(
                f"`columns` has the key {key!r}. A key is one of {', '.join(USUAL_NAMES)}, "
                f"alone or after a table's name, as in 'gps.time'."
            )
    return {key: name for key, name in columns.items() if key.rpartition(".")[0] in ("", stream)}


def _with_day(frame: pl.DataFrame, time: str, day: str) -> pl.DataFrame:
    """Join the date to a time column that holds only the time of day."""
    first = frame[time].drop_nulls().head(1).cast(pl.String)
    if not first.str.contains(_CLOCK).any():
        return frame
    return frame.with_columns(pl.concat_str(day, time, separator=" ").alias(time))


def read_fixes(
    argos: Source = None,
    gps: Source = None,
    *,
    columns: Columns | None = None,
    date_format: str | None = None,
) -> pl.DataFrame:
    """Every row of both tables.

    The columns are `source`, `row`, `id`, `time`, `longitude`, `latitude`, `quality` (G for
    GPS), `semi_major` and `semi_minor` in metres, and `orientation` in degrees from north.
    """
    if argos is None and gps is None:
        raise DataError("Give a table of fixes as `argos` or `gps`.")
    streams = open_streams({"argos": argos, "gps": gps}, columns, date_format)
    return pl.concat(map(fixes_of, streams.values()))


def fixes_of(stream: Stream) -> pl.DataFrame:
    is_argos = stream.name == "argos"
    optional = [*ELLIPSE, "quality", "kind"] if is_argos else ELLIPSE
    fixes = stream.read(["time", "longitude", "latitude"], optional)
    if is_argos and "quality" not in fixes and not all(name in fixes for name in ELLIPSE):
        raise DataError(
            "The argos table has neither location classes nor error ellipses. Name 'quality' or "
            f"{', '.join(map(repr, ELLIPSE))} in `columns`, or give the table as `gps`."
        )
    blanks = {"quality": pl.String, "kind": pl.String} | dict.fromkeys(ELLIPSE, pl.Float64)
    fixes = fixes.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in blanks.items() if name not in fixes
    )
    inverted = fixes.filter(pl.col("semi_major").is_between(0, "semi_minor", closed="none"))
    if inverted.height > fixes["semi_major"].count() / 20:
        raise DataError(
            f"In the {stream.name} table, the semi-major axis is shorter than the semi-minor in "
            f"{Citation.of(inverted['row'], inverted['semi_major'])}. Look for swapped "
            "columns, or for points that separate thousands."
        )
    written = pl.col("quality").str.to_uppercase().str.strip_suffix(".0").replace(_CLASS_SYNONYMS)
    is_gps = pl.col("kind").str.contains("(?i)gps") | (not is_argos)
    return fixes.select(
        pl.lit(stream.name).alias("source"),
        *["row", "id", "time", "longitude", "latitude"],
        pl.when(is_gps).then(pl.lit("G")).otherwise(written).alias("quality"),
        *ELLIPSE,
    )


def read_percent_dry(
    source: Source, *, columns: Columns | None = None, date_format: str | None = None
) -> pl.DataFrame:
    """`row`, `id`, `time` (when each reading starts) and `percent_dry`."""
    return percent_dry_of(Stream("percent_dry", source, columns, date_format))


def percent_dry_of(stream: Stream) -> pl.DataFrame:
    readings = stream.read(["time", "percent_dry"])
    _require_within(readings, "percent_dry", 100)
    return readings


def read_dives(
    source: Source, *, columns: Columns | None = None, date_format: str | None = None
) -> pl.DataFrame:
    """`row`, `id`, `time` (when each histogram starts), `dives` and, if there are bins, `bin`.

    The table has a row for each bin, a column for each bin (Bin1, Bin2, ...) or plain counts.
    """
    return dives_of(Stream("dives", source, columns, date_format))


def dives_of(stream: Stream) -> pl.DataFrame:
    bins = [name for name in stream.table.names if _BIN_COLUMN.fullmatch(tables.fold(name))]
    if bins:
        counts = stream.read(["time"], ["kind"], bins)
        if "kind" in counts:
            counts = counts.filter(pl.col("kind").str.contains("(?i)depth")).drop("kind")
        counts = counts.unpivot(
            bins, index=["row", "id", "time"], variable_name="bin", value_name="dives"
        )
    else:
        counts = stream.read(["time", "dives"], ["bin"])
    counts = counts.drop_nulls("dives")
    _require_within(counts, "dives", 1e9)
    if (counts["dives"] % 1 != 0).any():
        raise DataError("The dives table must hold whole numbers of dives, not shares or rates.")
    if "bin" not in counts:
        if counts.n_unique(["id", "time", "dives"]) > 1.25 * counts.n_unique(["id", "time"]):
            raise DataError(
                "The dives table has several counts for each animal and time. Name the column "
                "that tells them apart under 'bin' in `columns`."
            )
        return counts
    number = counts["bin"].str.extract(r"(\d+(?:\.\d+)?)").cast(pl.Float64)
    if number.has_nulls():
        odd = counts.filter(number.is_null())
        cited = Citation.of(odd["row"], odd["bin"])
        raise DataError(f"In the dives table, bins need numbers to order them by: {cited}.")
    # "<10" comes before "10-20", and ">600" after "600".
    side = pl.col("bin").str.head(1).replace_strict({"<": -0.01, ">": 0.01}, default=0.0)
    return counts.with_columns(bin=side + number)


def _require_within(table: pl.DataFrame, role: str, largest: float) -> None:
    outside = table.filter(~pl.col(role).is_between(0, largest))
    if outside.height:
        raise DataError(
            f"`{role}` must be from 0 to {largest:,.0f}, but the {role} table has "
            f"{Citation.of(outside['row'], outside[role])}. Leave missing values blank."
        )
