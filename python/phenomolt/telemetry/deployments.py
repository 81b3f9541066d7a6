"""Which tags to use, and which animal wore each when."""

from collections.abc import Sequence

import polars as pl

from phenomolt import tables
from phenomolt.findings import Citation, DataError
from phenomolt.telemetry.filtering import REASON
from phenomolt.telemetry.streams import Part, Stream
from phenomolt.telemetry.times import INSTANT, TIMESTAMP

_FOREVER = 2**62
_NOT_SELECTED = pl.lit("not_selected", REASON)


def select(
    parts: Sequence[Part], deployments: Stream | None, where: pl.Expr | str | None
) -> list[Part]:
    """The parts with their animals' ids, and the reason in `dropped` for each row left out."""
    if deployments is not None:
        listed = _Deployments(deployments, where)
        marked = [listed.assign(part) for part in parts]
    elif where is not None:
        marked = _select_rows(parts, where)
    else:
        marked = [part.rows.with_columns(left_out=pl.lit(None, REASON)) for part in parts]
    reason = pl.coalesce(pl.col("left_out"), pl.col("^dropped$"))
    return [
        Part(part.stream, rows.with_columns(dropped=reason).drop("left_out"))
        for part, rows in zip(parts, marked, strict=True)
    ]


def _select_rows(parts: Sequence[Part], where: pl.Expr | str) -> list[pl.DataFrame]:
    """`where` picks rows of the first table, and with them the tags of the others."""
    first = parts[0].stream.name
    picked = [
        pl.col("row").is_in(stream.matches(where).implode()) if stream.name == first else None
        for stream, _ in parts
    ]
    pairs = list(zip(parts, picked, strict=True))
    tags = pl.concat(part.rows.filter(pick)["id"] for part, pick in pairs if pick is not None)
    if tags.is_empty():
        raise DataError(f"No row of the {first} table is selected.")
    has_tag = pl.col("id").is_in(tags.unique().implode())
    return [
        part.rows.with_columns(
            left_out=pl.when(~(has_tag if pick is None else pick)).then(_NOT_SELECTED)
        )
        for part, pick in pairs
    ]


class _Deployments:
    def __init__(self, stream: Stream, where: pl.Expr | str | None) -> None:
        self._stream = stream
        rows = stream.read([], ["tag", "individual", "start", "end"])
        chosen = True if where is None else pl.col("row").is_in(stream.matches(where).implode())
        self._rows = rows.with_columns(chosen=chosen)
        if not self._rows["chosen"].any():
            raise DataError("No row of the deployments table is selected.")
        self._is_dated = any(rows[name].count() for name in ("start", "end") if name in rows)

    def assign(self, part: Part) -> pl.DataFrame:
        """The part's rows with `left_out`, and where there are dates, with their animal as `id`."""
        role, keys = self._keys(part)
        is_listed = pl.lit(keys).is_in(self._rows.filter("chosen")[role].implode())
        unlisted = pl.when(~is_listed).then(_NOT_SELECTED)
        if not self._is_dated:
            return part.rows.with_columns(left_out=unlisted)
        times = part.rows.select(key=keys, instant=INSTANT).with_row_index().sort("instant")
        periods = self._periods(role).sort("start")
        found = times.join_asof(
            periods, left_on="instant", right_on="start", by="key", check_sortedness=False
        )
        worn = pl.when(pl.col("instant") <= pl.col("end")).then("name")
        animal = pl.lit(found.sort("index").select(worn).to_series())
        is_outside = animal.is_null() & pl.lit(keys).is_not_null() & pl.col("time").is_not_null()
        return part.rows.with_columns(
            id=animal.fill_null(pl.col("id")),
            left_out=unlisted.when(is_outside).then(pl.lit("not_deployed", REASON)),
        )

    def _keys(self, part: Part) -> tuple[str, pl.Series]:
        """The role of the column here by which a table's rows are matched, and their values."""
        stream, rows = part
        own_id, own_tag, their_id = *map(self._stream.find, ["id", "tag"]), stream.find("id")
        ids = rows["id"]
        if not (own_id and their_id) or tables.fold(own_id) == tables.fold(their_id):
            return "id", ids
        their_tag = own_tag if own_tag and stream.has(own_tag) else stream.find("tag")
        tags = stream.labels(their_tag, rows["row"]) if their_tag else ids.clear()
        pairs = [("id", ids)] * (own_id != own_tag) + [
            ("tag", tags),
            ("individual", ids),
            ("tag", ids),
        ]
        for role, keys in pairs:
            if role in self._rows and keys.is_in(self._rows[role].implode()).any():
                return role, keys
        return "id", ids

    def _periods(self, role: str) -> pl.DataFrame:
        """The chosen deployments: `key`, the animal's `name`, and `start` and `end` as instants."""
        optional = {"individual": pl.String(), "start": TIMESTAMP, "end": TIMESTAMP}
        rows = pl.concat([self._rows, pl.DataFrame(schema=optional)], how="diagonal")
        start, end, name = pl.col("start"), pl.col("end"), pl.col("name")
        # Reference data also list tags that were never put on an animal.
        is_named = pl.col("individual").is_not_null()
        rows = rows.filter(is_named | start.is_not_null() | ~is_named.any())
        rows = rows.with_columns(
            start.dt.epoch("us").fill_null(-_FOREVER), end.dt.epoch("us"), key=role
        )
        rows = rows.drop_nulls("key").sort("key", "start", "row")
        self._refuse(rows.filter(end < start), "ends before it starts")
        turn = start.rank("dense").over("id")
        numbered = pl.when(turn.max().over("id") > 1).then(pl.format("{}-{}", "id", turn))
        rows = rows.with_columns(name=pl.coalesce("individual", numbered, "id", "key"))
        # With no end, a tag is worn until the next animal gets it.
        handover = pl.when(name.shift(-1) != name).then(start.shift(-1)).backward_fill().over("key")
        overlaps = (end.cum_max().forward_fill().over("key") > handover) | (start == handover)
        self._refuse(rows.filter(overlaps), "overlaps the same tag's next, on another animal")
        rows = rows.with_columns(end=pl.coalesce(end, handover - 1, _FOREVER)).filter("chosen")
        return rows.select("key", name, start, end.cum_max().over("key"))

    def _refuse(self, rows: pl.DataFrame, fault: str) -> None:
        if rows.height:
            cited = Citation.of(rows["row"], rows["key"])
            raise DataError(f"In {self._stream.title}, a deployment {fault}: {cited}.")
