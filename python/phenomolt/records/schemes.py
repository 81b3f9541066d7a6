"""What ringing schemes' exports call their columns, and what their codes mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from phenomolt.findings import DataError, Finding
from phenomolt.records import places
from phenomolt.records.options import RecordOptions
from phenomolt.tables import Source, Table, find_column, match_column, text_or_null

NOT_ADULT = "not aged as an adult"

# Positions from 1, in the EURING Exchange Code 2020 and its forerunner, 2000+.
_EURING_FIELDS = {
    1: "scheme",
    8: "species",
    14: "sex",
    16: "age",
    21: "date",
    22: "date_accuracy",
    24: "place",
    27: "condition",
    34: "wing",
    37: "mass",
    38: "moult",
    52: "primary_score",
    58: "place_name",
}
# A spreadsheet drops empty last fields, and a separator after the last field adds one.
_EURING_WIDTHS = range(38, 66)
# Dashes fill a field that was not recorded.
_DASHES = ["-" * width for width in range(1, 21)]
_AXES = ("latitude", "longitude")
_SAFRING_SEXES = {"0": "U", "1": "M", "2": "F", "3": "M", "4": "F"}


@dataclass(frozen=True)
class RowFilter:
    """Leaves out the rows whose `column` matches the `pattern`, or else those that do not."""

    column: str
    pattern: str
    reason: str
    keeps_matches: bool = False


@dataclass(frozen=True)
class Scheme:
    """`derive` gives further columns. `unaged` matches full-grown birds of unknown age."""

    columns: Mapping[str, str]
    derive: Callable[[Table], dict[str, pl.Expr]]
    age: str
    adult: str
    unaged: str
    unfit: Sequence[RowFilter] = ()
    inexact_dates: RowFilter | None = None
    codes: Mapping[str, str | None] = field(default_factory=dict)
    blanks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    date_format: str | None = None
    total_score: str | None = None
    has_header: bool = True


@dataclass(frozen=True)
class Export:
    """A table, the options with a scheme's filled in, and the scheme's columns by role.

    The columns among `grid_references` hold those as text, until they have been read.
    """

    table: Table
    options: RecordOptions
    roles: Mapping[str, str] = field(default_factory=dict)
    filters: Sequence[RowFilter] = ()
    grid_references: Sequence[str] = ()


def _text(table: Table, name: str) -> pl.Expr:
    found = match_column(table.names, name)
    return text_or_null(pl.col(found).cast(pl.String)) if found else pl.lit(None, pl.String)


def _euring_columns(table: Table) -> dict[str, pl.Expr]:
    if len(table.names) not in _EURING_WIDTHS:
        raise DataError(
            "The EURING exchange code has 57, 60 or 64 fields separated by '|', but this table "
            f"has {len(table.names)}. The fixed-width code 2000 holds no molt."
        )

    def at(position: int) -> pl.Expr:
        is_there = position <= len(table.names)
        return (pl.nth(position - 1) if is_there else pl.lit(None)).cast(pl.String)

    in_degrees = places.from_euring(text_or_null(at(25)))
    # Dots pad a ring to ten characters.
    number = text_or_null(at(3)).str.replace_all(r"[. ]", "").replace(_DASHES, None)
    return {name: at(position) for position, name in _EURING_FIELDS.items()} | {
        "ring": text_or_null(at(1)).replace(_DASHES, None) + " " + number,
        "primary_moult": at(53).str.strip_chars_end().str.strip_chars_end("-"),
        **{
            name: text_or_null(at(position)).cast(float, strict=False).fill_null(in_degrees[name])
            for position, name in ((61, "latitude"), (62, "longitude"))
        },
    }


def _demon_columns(table: Table) -> dict[str, pl.Expr]:
    return _place_columns(table, "loc_id", "gridref", lambda text: dict.fromkeys(_AXES, text))


def _safring_columns(table: Table) -> dict[str, pl.Expr]:
    columns = _place_columns(table, "Location_code", "pentad", places.from_pentad)
    if match_column(table.names, "Sex"):
        columns["sex"] = _text(table, "Sex").str.strip_suffix(".0").replace(_SAFRING_SEXES)
    if scores := match_column(table.names, "Moult"):
        # A lone 0 is also written long after molt, so it does not mean a wing of old feathers.
        is_resting = _text(table, scores).str.contains(r"^0(\.0)?$")
        columns["moult_state"] = pl.when(is_resting).then(pl.lit("inactive"))
        columns[scores] = pl.when(~is_resting).then(pl.col(scores))
    return columns


def _place_columns(
    table: Table, place: str, position: str, read: Callable[[pl.Expr], dict[str, pl.Expr]]
) -> dict[str, pl.Expr]:
    """A column of the user's own with one of these names stays as it is."""
    columns = {"place": _text(table, place)} if match_column(table.names, place) else {}
    if match_column(table.names, position):
        columns |= read(_text(table, position))
    return {name: values for name, values in columns.items() if not match_column(table.names, name)}


# Above 9, EURING ages run on as letters. The BTO adds one after the digit, as in 3J.
_EURING_AGES: dict[str, Any] = {
    "age": "age",
    "adult": r"^([4-9]|[A-Za-z]$|[1-9]\d)",
    "unaged": "^2$",
}
_DEAD = r"^[1-3](\D|$)"

SCHEMES = {
    "euring": Scheme(
        columns={"date": "date", "state": "moult", "feathers": "primary_moult", "id": "ring"},
        derive=_euring_columns,
        **_EURING_AGES,
        unfit=[RowFilter("condition", _DEAD, "found dead")],
        inexact_dates=RowFilter("date_accuracy", r"^0$", "date not exact", keeps_matches=True),
        codes={"M": "active", "X": "inactive", "B": "inactive", "J": None, "P": None},
        date_format="dmy",
        blanks=dict.fromkeys(_EURING_FIELDS.values(), _DASHES) | {"moult": [*_DASHES, "U"]},
        total_score="primary_score",
        has_header=False,
    ),
    "demon": Scheme(
        columns={
            "date": "visit_date",
            "state": "moult_code",
            "feathers": "primary_moult",
            "id": "ring_no",
        },
        derive=_demon_columns,
        **_EURING_AGES,
        unfit=[
            RowFilter("finding_condition", _DEAD, "found dead"),
            RowFilter("record_type", r"(?i)^[UFD]$", "a resighting or recovery"),
        ],
        inexact_dates=RowFilter("date_accuracy", r"[1-9]", "date not exact"),
        codes={"O": "old", "N": "new", "J": None, "P": None} | dict.fromkeys("SME", "active"),
        date_format="dmy",
    ),
    "safring": Scheme(
        columns={"date": "Startdate", "state": "moult_state", "feathers": "Moult", "id": "Ringno"},
        derive=_safring_columns,
        age="Age",
        adult="(?i)^([478]|adult)$",
        unaged="^0$",
    ),
}
_ALIASES = {"bto": "demon", "bto-demon": "demon"}


def open_export(source: Source, options: RecordOptions, expect: Sequence[str]) -> Export:
    """Open a table as its scheme writes it, if `options` name a scheme."""
    files: dict[str, Any] = {n: getattr(options, n) for n in ("sheet", "encoding", "missing")}
    if options.scheme is None:
        return Export(Table.open(source, expect=expect, **files), options)
    name = _ALIASES.get(options.scheme.lower(), options.scheme.lower())
    scheme = SCHEMES.get(name)
    if scheme is None:
        raise DataError(f"`scheme` is {options.scheme!r}, but must be one of {list(SCHEMES)}.")
    expect = [*scheme.columns.values(), *expect] if scheme.has_header else []
    table = Table.open(source, expect=expect, header=scheme.has_header, **files)
    derived = scheme.derive(table)
    table = replace(table, frame=table.frame.lazy().with_columns(**derived)).with_blanks(
        scheme.blanks
    )

    defaults = _defaults(scheme, options, table.names)
    if defaults.get("masses"):
        advice = "Give `masses`, such as 'passerine9', so that progress is steadier in time."
        note = Finding("equal_masses", "All feathers weigh alike.", advice, "note")
        table = replace(table, findings=(*table.findings, note))
    roles = {}
    if scheme.total_score and "feathers" in defaults and options.feather is None:
        roles["total_score"] = scheme.total_score
    filters = [*scheme.unfit, None if options.uncertain_dates else scheme.inexact_dates]
    if not options.all_ages:
        if not match_column(table.names, scheme.age):
            raise DataError(
                f"The table has no column {scheme.age!r}, so adults cannot be told from "
                "juveniles. Set `all_ages` to use every record."
            )
        roles["age"], grown = scheme.age, f"({scheme.adult})|({scheme.unaged})"
        filters.insert(0, RowFilter(scheme.age, grown, NOT_ADULT, keeps_matches=True))
    present = [each for each in filters if each and match_column(table.names, each.column)]
    on_grid = [axis for axis in _AXES if name == "demon" and axis in derived]
    return Export(table, replace(options, scheme=name, **defaults), roles, present, on_grid)


def _defaults(scheme: Scheme, options: RecordOptions, names: Sequence[str]) -> dict[str, Any]:
    """The options that the scheme fills in."""
    taken = {"feathers"} if options.score else set()
    defaults: dict[str, Any] = {
        role: column
        for role, column in scheme.columns.items()
        if getattr(options, role) is None and role not in taken
        if role == "date" or match_column(names, column)
    }
    if not (options.score or options.state or options.feathers or defaults.keys() - {"date", "id"}):
        find_column(names, scheme.columns["feathers"], "feathers")
    if "state" in defaults and options.stages is None:
        defaults["codes"] = {**scheme.codes, **(options.codes or {})}
    if "date" in defaults:
        defaults["date_format"] = options.date_format or scheme.date_format
    has_feathers = options.feathers or "feathers" in defaults
    if has_feathers and options.masses is None and options.feather is None:
        defaults["masses"] = "equal"
    return defaults
