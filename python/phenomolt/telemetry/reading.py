"""Fixes, percent-dry readings and dives, under the names that the later steps use."""

import polars as pl

from phenomolt.findings import Citation, DataError
from phenomolt.telemetry import clocks
from phenomolt.telemetry.filtering import ELLIPSE, REASON
from phenomolt.telemetry.projection import Projection
from phenomolt.telemetry.streams import Part, Stream
from phenomolt.telemetry.times import HOUR, INSTANT, TIMESTAMP

# The kinds of row in a table with a column for each bin. Those that end in LIMITS hold bin edges.
DRY_KINDS = r"^(1?percent|twentymintimelines?)$"
DIVE_KINDS = r"^(dive|max)?[ _-]?depths?$"

_CLASS_SYNONYMS = {"-1": "A", "-2": "B", "-3": "Z", "-9": "Z", "GPS": "G", "F": "G"}
# Movebank's API gives sensors by number.
_GPS_KIND, _ARGOS_KIND = r"(?i)gps|fastloc|^653$", r"(?i)argos|^82798$"
_OUTLIER_MARKS = ["manually-marked-outlier", "algorithm-marked-outlier", "import-marked-outlier"]
_TRUTHS = dict.fromkeys(["true", "t", "1", "yes", "wahr", "vrai", "verdadero", "waar"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "0", "no", "falsch", "faux", "falso", "onwaar"], False)
_NEAR_METRES = 5_000
_METRES_A_DEGREE = 111_000


def read_part(stream: Stream, crs: object) -> Part:
    if stream.name in ("argos", "gps"):
        return Part(stream, fixes_of(stream, crs))
    return Part(stream, dives_of(stream) if stream.name == "dives" else percent_dry_of(stream))


def fixes_of(stream: Stream, crs: object) -> pl.DataFrame:
    """`crs` is the projection of a table that has x and y in place of degrees."""
    is_argos = stream.name == "argos"
    is_planar = not stream.find("longitude") and stream.find("x") and stream.find("y")
    place = ["x", "y"] if is_planar else ["longitude", "latitude"]
    fixes = stream.read(["time", *place], [*ELLIPSE, "quality", "kind"])
    _require_clock(stream, fixes, place)
    blanks = {"quality": pl.String, "kind": pl.String} | dict.fromkeys(ELLIPSE, pl.Float64)
    has_errors = "quality" in fixes or all(name in fixes for name in ELLIPSE)
    fixes = fixes.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in blanks.items() if name not in fixes
    )
    kind = pl.col("kind").fill_null("")
    is_gps = kind.str.contains(_GPS_KIND) if is_argos else ~kind.str.contains(_ARGOS_KIND)
    if is_argos and not has_errors and not fixes.select(is_gps.any()).item():
        raise DataError(
            f"There are neither location classes nor error ellipses in {stream.title}. Name "
            f"'quality' or {', '.join(map(repr, ELLIPSE))} in `columns`, or give it as `gps`."
        )
    inverted = fixes.filter(pl.col("semi_major").is_between(0, "semi_minor", closed="none"))
    if inverted.height > fixes["semi_major"].count() / 20:
        raise DataError(
            f"In {stream.title}, the semi-major axis is shorter than the semi-minor in "
            f"{Citation.of(inverted['row'], inverted['semi_major'])}. Look for swapped "
            "columns, or for points that separate thousands."
        )
    written = pl.col("quality").str.to_uppercase().str.strip_suffix(".0").replace(_CLASS_SYNONYMS)
    fixes = _in_degrees(stream, fixes, place, crs)
    return fixes.select(
        pl.lit(stream.name).alias("source"),
        *["row", "id", "time", "longitude", "latitude"],
        pl.when(is_gps).then(pl.lit("G")).otherwise(written).alias("quality"),
        *ELLIPSE,
        dropped=pl.when(_marked_outliers(stream, fixes["row"]))
        .then(pl.lit("marked_outlier", REASON))
        .when("failed")
        .then(pl.lit("failed_fix", REASON)),
    )


def _in_degrees(stream: Stream, fixes: pl.DataFrame, place: list[str], crs: object) -> pl.DataFrame:
    """With `longitude` and `latitude`, and `failed` for the zeros of a receiver that had no fix."""
    east, north = map(pl.col, place)
    on_globe = (east.abs() <= 360) & (north.abs() <= 90)
    is_zero = (east == 0) & (north == 0)
    is_metres = fixes.select((~on_globe).filter(~is_zero).mean() > 0.5).item()
    if place[0] == "x" and not (is_metres and crs is not None) and fixes["x"].count():
        raise DataError(
            f"The positions in {stream.title} are x and y. If they are metres, give their "
            "projection as `crs`. If they are degrees, name them under 'longitude' and 'latitude' "
            "in `columns`."
        )
    is_projected = is_metres and crs is not None
    near = _NEAR_METRES / (1 if is_projected else _METRES_A_DEGREE)
    failed = pl.lit(False)
    if fixes.select(is_zero.any()).item():
        # An animal may really have been there.
        failed = is_zero & ~(~is_zero & (east.abs() + north.abs() < near)).any().over("id")
    degrees = fixes[place].to_numpy().T
    degrees = Projection(crs).inverse(*degrees) if is_projected else degrees
    longitude, latitude = (pl.Series(values, nan_to_null=True) for values in degrees)
    return fixes.with_columns(failed=failed, longitude=longitude, latitude=latitude)


def _marked_outliers(stream: Stream, rows: pl.Series) -> pl.Expr:
    """Movebank's `visible` sums up its other marks, which a download may have without it."""

    def truths(name: str) -> pl.Expr:
        text = stream.labels(name, rows).str.to_lowercase()
        known = text.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
        if (odd := known.is_null() & text.is_not_null()).any():
            raise DataError(
                f"In {stream.title}, {name!r} must be true or false, but it has "
                f"{Citation.of(rows.filter(odd), text.filter(odd))}."
            )
        return pl.lit(known)

    if visible := stream.find("visible"):
        return ~truths(visible)
    if stream.given("visible") is None:
        return pl.lit(False)
    marked = pl.any_horizontal(False, *map(truths, filter(stream.has, _OUTLIER_MARKS)))
    valid = pl.any_horizontal(False, *map(truths, filter(stream.has, ["manually-marked-valid"])))
    return marked & ~valid.fill_null(False)


def percent_dry_of(stream: Stream) -> pl.DataFrame:
    if stream.bins and not stream.find("percent_dry"):
        readings = _timelines(stream)
    else:
        readings = stream.read(["time", "percent_dry"])
        _require_clock(stream, readings, ["percent_dry"])
    _require_within(stream, readings, "percent_dry", 100)
    return readings


def _timelines(stream: Stream) -> pl.DataFrame:
    """Rows that each hold a day from midnight: 24 percentages, or 72 periods that are 0 if dry."""
    days = stream.read(["time", "kind"], extra=stream.bins, kinds=DRY_KINDS)
    days = days.with_columns(pl.col("time").dt.truncate("1d"), pl.col("kind").str.to_lowercase())
    # Of several kinds for one day, the finest percentages come first in the alphabet.
    days = days.filter(pl.col("kind") == pl.col("kind").min().over("id", "time"))
    is_hourly, value = pl.col("kind").str.contains("percent"), pl.col("value")
    periods = pl.when(is_hourly).then(24).otherwise(72)
    number = pl.col("bin").str.extract(r"(\d+)").cast(pl.Int64, strict=False)
    bins = days.unpivot(stream.bins, index=["row", "id", "time", "kind"], variable_name="bin")
    readings = bins.filter(value.is_not_null(), number.is_between(1, periods)).select(
        "row",
        "id",
        time=(INSTANT + (number - 1) * 24 * HOUR // periods).cast(TIMESTAMP),
        percent_dry=pl.when(is_hourly).then(value).otherwise(100.0 * (value == 0)),
    )
    return readings.sort("row", "time")


def is_dive_log(stream: Stream) -> bool:
    """Whether the table has a row for each dive and surfacing, as -Behavior files do."""
    return all(map(stream.find, ["start", "end", "kind"])) and not (
        stream.bins or stream.find("time")
    )


def dives_of(stream: Stream) -> pl.DataFrame:
    if is_dive_log(stream):
        events = stream.read(["start", "end", "kind"], kinds="^(dive|surface|message)$")
        is_dive = pl.col("kind").str.to_lowercase() == "dive"
        return events.select("row", "id", time="start", dives=is_dive.cast(pl.Float64), end="end")
    if stream.bins:
        counts = stream.read(["time"], ["kind"], stream.bins, DIVE_KINDS).unpivot(
            stream.bins, index=["row", "id", "time"], variable_name="bin", value_name="dives"
        )
    else:
        counts = stream.read(["time", "dives"], ["bin"])
    counts = counts.drop_nulls("dives")
    _require_clock(stream, counts, ["dives"])
    _require_within(stream, counts, "dives", 1e9)
    if (counts["dives"] % 1 != 0).any():
        raise DataError(f"The dives in {stream.title} must be whole numbers, not shares or rates.")
    if "bin" not in counts:
        if _has_several(counts, ["dives"]):
            raise DataError(
                f"There are several counts for each animal and time in {stream.title}. Name the "
                "column that tells them apart under 'bin' in `columns`."
            )
        return counts
    labels = counts["bin"].unique()
    # "<10" comes before "10-20", and ">600" after "600".
    side = labels.str.head(1).replace_strict({"<": -0.01, ">": 0.01}, default=0.0)
    order = labels.str.extract(r"([0-9]+(?:\.[0-9]+)?)").cast(pl.Float64) + side
    number = counts["bin"].replace_strict(labels, order, return_dtype=pl.Float64)
    if number.has_nulls():
        odd = counts.filter(number.is_null())
        cited = Citation.of(odd["row"], odd["bin"])
        raise DataError(f"In {stream.title}, bins need numbers to order them by: {cited}.")
    return counts.with_columns(bin=number)


def _has_several(table: pl.DataFrame, values: list[str]) -> bool:
    """Whether many times of an animal come with different values."""
    keys = [name for name in ("id", "time", "bin") if name in table]
    return table.n_unique([*keys, *values]) > 1.25 * table.n_unique(keys)


def _require_clock(stream: Stream, table: pl.DataFrame, values: list[str]) -> None:
    is_settled = stream.given("clock") is None or not clocks.all_at_midnight(table["time"])
    if not is_settled and _has_several(table, values):
        raise DataError(
            f"In {stream.title}, {stream.find('time')!r} holds only dates, and an animal has "
            "several rows on a day. Name the column with the time of day under 'clock' in "
            f"`columns`, or give that as None to keep one row a day. The table has "
            f"{', '.join(map(repr, stream.table.names[:30]))}."
        )


def _require_within(stream: Stream, table: pl.DataFrame, role: str, largest: float) -> None:
    outside = table.filter(~pl.col(role).is_between(0, largest))
    if outside.height:
        raise DataError(
            f"`{role}` must be from 0 to {largest:,.0f}, but {stream.title} has "
            f"{Citation.of(outside['row'], outside[role])}. List values that mean blank in "
            "`missing`."
        )
