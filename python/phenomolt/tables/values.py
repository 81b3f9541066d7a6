"""Text and numbers as people type them."""

import math
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phenomolt.findings import Citation, DataError
from phenomolt.tables.blanks import PADDING, clean_text

Text = TypeVar("Text", pl.Series, pl.Expr)

_COMMA_GROUPS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_POINT_GROUPS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+,\d*$"
_GROUPS_OR_DECIMALS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical)


def tidy_text(column: pl.Series) -> pl.Series:
    """Text in which what looks alike is alike: one kind of space, and one spelling of an accent."""
    text = column.cast(pl.String)
    if not text.str.contains(r"[^ -~]|  ").any():
        return text
    visible = text.str.normalize("NFC").str.replace_all("[\u00ad\u200b\u2060\ufeff]", "")
    return visible.str.replace_all(r"\s+", " ")


def to_labels(column: pl.Series) -> pl.Series:
    """Ids or codes as whole numbers if that loses nothing: "007" and "7" may be different rings."""
    if column.dtype.is_float():
        return whole_if_possible(column.fill_nan(None))
    if not (is_text(column) or column.dtype == pl.Enum):
        return column
    text = column.cast(pl.String)
    is_word = text.len() and (text[0] or "")[:1].isalpha()
    if not is_word and text.str.contains(r"^(0|-?[1-9][0-9]{0,17})(\.0)?$").all():
        return text.str.strip_suffix(".0").cast(pl.Int64)
    return tidy_text(text)


def to_categories(text: Text) -> Text:
    """A Categorical with levels of its own, so that its codes stay small."""
    return text.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))


def factorize(column: pl.Series) -> tuple[NDArray[np.uint32], pl.Series]:
    """Each row's position among the column's distinct values, and those values, null included.

    Parsing the distinct values alone makes a million dates cost as much as a few thousand.
    """
    if column.dtype == pl.String:
        column = to_categories(column)
    if not isinstance(column.dtype, pl.Categorical | pl.Enum):
        values = column.unique().sort(nulls_last=True)
        ranks = column.rank("dense").fill_null(values.len())
        return ranks.to_numpy() - np.uint32(1), values
    codes = column.to_physical()
    keys = ((codes.cast(pl.UInt32) + 1).fill_null(0) if codes.has_nulls() else codes).to_numpy()
    example_row = np.full(int(keys.max(initial=0)) + 1, -1, dtype=np.int32)
    example_row[keys] = np.arange(len(keys), dtype=np.int32)
    present = example_row >= 0
    positions = np.cumsum(present, dtype=np.uint32) - np.uint32(1)
    return positions.take(keys), column[example_row[present]].cast(pl.String)


def to_numbers(column: pl.Series, *, strict: bool = True) -> pl.Series:
    """A column as finite Float64. What is no number is an error, or null if not `strict`."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
    elif is_text(column) or column.dtype == pl.Enum:
        numbers = _parse_numbers(column.cast(pl.String))
    else:
        raise DataError(f"Column {column.name!r} holds {column.dtype}, where numbers are needed.")
    if not math.isfinite(numbers.sum()):
        numbers = numbers.set(~numbers.is_finite().fill_null(True), None)
    if strict:
        require_readable(column, numbers, "numbers")
    return numbers


def whole_if_possible(numbers: pl.Series) -> pl.Series:
    whole = numbers.cast(pl.Int64, strict=False)
    return whole if whole.cast(numbers.dtype).equals(numbers) else numbers


def to_natural_type(column: pl.Series) -> pl.Series:
    """Text that is all numbers as Int64 or Float64; other text tidied."""
    if not is_text(column):
        return column.fill_nan(None) if column.dtype.is_float() else column
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        positions, values = factorize(column)
        numbers = _parse_numbers(values)
        if numbers.null_count() > values.null_count():
            return tidy_text(values)[positions]
        numbers = numbers[positions]
    return whole_if_possible(numbers)


def to_covariate(column: pl.Series, is_label: bool = False) -> pl.Series:
    """A column for formulas. Categoricals stay categories, even if they look like numbers.

    Codes that only name a level or a group, as `is_label` says, stay apart if they are equal as
    numbers.
    """
    is_categorical = isinstance(column.dtype, pl.Categorical)
    if not (is_categorical or (is_label and is_text(column))):
        return to_natural_type(column)
    positions, values = factorize(column)
    labels, natural = to_labels(values), to_natural_type(values)
    if is_categorical and natural.dtype.is_numeric():
        levels = labels.cast(pl.String).gather(natural.arg_sort()).drop_nulls()
        return labels.cast(pl.String).cast(pl.Enum(levels.unique(maintain_order=True)))[positions]
    return (natural if natural.n_unique() == labels.n_unique() else labels)[positions]


def unreadable(column: pl.Series, cast: pl.Series) -> pl.Series:
    """Where `column` has a value that its cast lost."""
    if is_text(column):
        column = clean_text(column)
    elif column.dtype.is_float():
        column = column.fill_nan(None)
    return cast.is_null() & column.is_not_null()


def require_readable(column: pl.Series, cast: pl.Series, kind: str) -> None:
    if cast.null_count() == column.null_count():
        return
    lost = unreadable(column, cast).arg_true()
    if lost.len():
        raise DataError(
            f"Column {column.name!r} has values that are not {kind}: "
            f"{Citation.of(lost + 1, column.gather(lost))}."
        )


def _parse_numbers(text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    if (numbers.is_not_null() | text.str.contains("^[A-Za-z]")).all():
        return numbers  # No tidying makes a number of a word.
    tidy = (
        text.str.normalize("NFKC")
        .str.strip_chars(PADDING)
        .str.replace("−", "-", literal=True)
        .str.replace_all(r"(\d)[ '’](\d{3})\b", "${1}${2}")
    )
    with_comma = tidy.filter(tidy.str.contains(r"^[+-]?[\d.]*,[\d,.]*([eE][+-]?\d+)?$"))
    if with_comma.is_empty():
        return tidy.cast(pl.Float64, strict=False)
    if with_comma.str.contains(_GROUPS_OR_DECIMALS).all():
        raise DataError(
            f"In column {text.name!r}, the comma of {with_comma[0]!r} could mark decimals or "
            "thousands. Save the numbers with a decimal point and no thousands separator."
        )
    value = pl.first()
    if with_comma.str.contains(_COMMA_GROUPS).all():
        plain = value.str.replace_all(",", "", literal=True)
    else:
        ungrouped = value.str.replace_all(".", "", literal=True)
        plain = pl.when(value.str.contains(_POINT_GROUPS)).then(ungrouped).otherwise(value)
        plain = plain.str.replace(",", ".", literal=True)
    return tidy.to_frame().select(plain.cast(pl.Float64, strict=False)).to_series()
