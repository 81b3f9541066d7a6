"""Seeded ways to spoil a table, a formula or a saved fit."""

import gzip
import io
import json
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl

CELLS = [
    *["", " ", "NA", "nan", "inf", "-inf", "0", "1", "-1", "0.5", "1e308", "-1e308", "1e-320"],
    *["1e15", "999999", "9" * 30, "1,5", "50%", "true", "=1+1", "$x^$", "<b>", "^.*$", "*", "é鳥"],
    *['"', "a\nb", "\0", "x" * 3000, "0001-01-01", "9999-12-31", "2021-02-30", "1/2/3", "24:00"],
    *["2020-03-01T00:00:00+14:00", "1970-01-01 00:00:00", "555555555555", "-90", "180"],
    *["#DIV/0!", "-99", "07", "44324.25", "5 junk 2020", "٣٣٥٥_١٨٢٥", "TZ٩٩", "-", "45"],
]
TYPED_CELLS = [
    *[None, True, 2**63 - 1, -(2**63), 1e300, float("nan"), float("inf"), b"\xff", [1], {"a": 1}],
    *[date(1, 1, 1), datetime(9999, 1, 1), time(3), timedelta(1), Decimal("0.5"), "text", 0],
]
TYPES = [pl.String, pl.Categorical, pl.Float32, pl.Int8, pl.UInt64, pl.Boolean, pl.Date, pl.Binary]
JSON_VALUES = [None, True, -1, 0, 1, 2.5, 10**9, 10**30, "", "x", [], [0], {}, {"$float": "NaN"}]


def spoil_text(frame, rng, header=True):
    """The bytes of a CSV file with wrong cells, rows or bytes."""
    rows = [frame.columns, *map(list, frame.cast(pl.String).fill_null("").rows())]
    for _ in range(rng.randint(1, 3)):
        row, column, cell = rng.randrange(len(rows)), rng.randrange(frame.width), rng.choice(CELLS)
        match rng.randrange(8):
            case 0:
                for cells in rows[1 :: rng.choice([1, 2, 10])]:
                    cells[column] = cell
            case 1:
                rows = rows[: rng.choice([1, 2, 3, 6])]
            case 2:
                rows.insert(rng.randrange(len(rows)), list(rows[rng.choice([0, row])]))
            case 3:
                rows[0][column] = rng.choice([cell, *rows[0]])
            case _:
                rows[row][column] = cell
    rows = rows if header else rows[1:]
    text = rng.choice(["\n", "\n", "\r\n", "\r"]).join(map(rng.choice(",,;\t|").join, rows))
    content = text.encode(rng.choice(["utf-8"] * 4 + ["utf-16", "cp1252"]), "replace")
    if rng.random() < 0.1:
        content = gzip.compress(content, mtime=0)
    return spoil_bytes(content, rng) if rng.random() < 0.15 else content


def spoil_bytes(content, rng):
    at = rng.randrange(len(content) + 1)
    noise = rng.randbytes(rng.choice([1, 1, 4, 50]))
    head, tail = content[:at], content[at:]
    return rng.choice([head, tail, head + noise + tail, head + noise + tail[len(noise) :]])


def spoil_frame(frame, rng):
    """A frame with a column of another type, or with an extreme value."""
    column = frame[rng.choice(frame.columns)]
    try:
        match rng.randrange(5):
            case 0:
                column = pl.Series(column.name, [rng.choice(TYPED_CELLS)] * frame.height)
            case 1:
                column = column.cast(rng.choice(TYPES), strict=False)
            case 2:
                return (
                    frame.head(rng.randrange(4)) if rng.random() < 0.7 else frame.drop(column.name)
                )
            case _:
                cell = pl.Series([rng.choice(TYPED_CELLS[:7])]).cast(column.dtype, strict=False)
                column = column.clone().scatter(rng.randrange(frame.height), cell)
    except (pl.exceptions.PolarsError, TypeError, ValueError):
        return frame.reverse()
    return frame.with_columns(column)


def reading_options(columns, rng):
    """One of `encoding`, `missing`, `where` and `date_format`, which may make no sense."""
    column, other, cell = *rng.sample(columns, 2), rng.choice(CELLS)
    values = rng.sample([*CELLS, *TYPED_CELLS, 2019, "F"], 2)
    tests = [f"= '{cell}'", "> 0", "IN (1, 2019)", "LIKE '0%'", "IS NULL", f"< {other}", cell]
    encodings = ["utf-8", "utf-8-sig", "latin1", "utf-16", "utf-32", "utf-7", "gbk", "cp037"]
    choices = {
        "encoding": [*encodings, "idna", "punycode", "unicode_escape", "hex", cell, values[0]],
        "missing": [values, values[0], [], {column: values}, {cell: [0]}, {column: values[0]}],
        "where": [
            *(f"{left} {test}" for left in (column, f"CAST({column} AS TEXT)") for test in tests),
            *[pl.col(column) > 0, pl.col(column).is_in([cell]), pl.all().is_not_null()],
            *[pl.any_horizontal(pl.all().is_null()), pl.col(column) != pl.lit(values[0])],
        ],
        "date_format": ["dmy", "ymd", "spreadsheet", "number", "day_of_year", "%Y", "%Q", cell],
    }
    name = rng.choice(list(choices))
    return {name: rng.choice(choices[name])}


def formula(rng, depth=0):
    """Mostly grammatical, so that it gets past the parser, with a slip now and then."""
    if depth > 3 or rng.random() < 0.3:
        return rng.choice(["sex", "mass", "site", "year", "day", "id", "`mass`", "1", "0", "1e308"])
    a, b = formula(rng, depth + 1), formula(rng, depth + 1)
    number = rng.choice(["0", "1", "2", "3", "-1", "0.5", "30", "99999999999", "'F'"])
    text = rng.choice(
        [
            *(f"{a} {operator} {b}" for operator in "++++*:-/"),
            *(f"{name}({a})" for name in ["C", "log", "exp", "sqrt", "scale", "factor", "abs", ""]),
            *(f"{name}({a}, {number})" for name in ["poly", "bs", "ns", "C"]),
            *(f"I({a} {operator} {number})" for operator in ["**", "/", "*", ">", "=="]),
            *[f"({a} | {b})", f"({a} || site)", f"(1 | {a})", f"({a})^{number}"],
            "(" * 900 + a + ")" * 900,
        ]
    )
    at = rng.randrange(len(text))
    return text[:at] + rng.choice(CELLS) + text[at + 1 :] if rng.random() < 0.03 else text


def spoil_archive(content, rng):
    """A zip with right checksums, of which one member is wrong."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([*members, *["manifest.json"] * len(members)])
    spoilt = io.BytesIO()
    if rng.random() < 0.1:
        spoilt.write(spoil_bytes(members[name], rng))
    elif name.endswith(".json"):
        spoilt.write(json.dumps(_spoil_json(json.loads(members[name]), rng)).encode())
    elif name.endswith(".parquet"):
        spoil_frame(pl.read_parquet(members[name]), rng).write_parquet(spoilt)
    else:
        array = np.load(io.BytesIO(members[name]))
        np.save(spoilt, rng.choice([array[:0], array[..., 1:], array[None], array.astype(str)]))
    members[name] = spoilt.getvalue()
    rewritten = io.BytesIO()
    with zipfile.ZipFile(rewritten, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return rewritten.getvalue()


def _spoil_json(document, rng):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node))[:2]:
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    node, key = rng.choice(list(places(document)))
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(JSON_VALUES)
    return document
