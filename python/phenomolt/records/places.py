"""Ringing schemes' ways of writing a position, as degrees of latitude and longitude."""

from collections.abc import Callable

import numpy as np
import polars as pl

from phenomolt.tables import factorize

_GRID_LETTERS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"
_BRITISH_GRID, _IRISH_GRID, _WGS84 = 27700, 29903, 4326


def coordinates(column: pl.Expr, read: Callable[[pl.Series], pl.DataFrame]) -> dict[str, pl.Expr]:
    """`latitude` and `longitude`, which are null where `read` finds no position."""

    def degrees(name: str) -> pl.Expr:
        def convert(text: pl.Series) -> pl.Series:
            positions, places = factorize(text)
            return read(places)[name].gather(positions)

        return column.map_batches(convert, return_dtype=pl.Float64, is_elementwise=True)

    return {name: degrees(name) for name in ("latitude", "longitude")}


def read_euring_position(text: pl.Series) -> pl.DataFrame:
    """Degrees, minutes and seconds, as in +520000+0050000. Dashes stand for unknown digits."""

    def angle(pattern: str) -> pl.Expr:
        parts = pl.lit(text).str.extract_groups(pattern).struct
        degrees, minutes, seconds = (parts[i].cast(pl.Float64, strict=False) for i in (1, 2, 3))
        sign = pl.when(parts[0] == "-").then(-1).otherwise(1)
        return sign * (degrees + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600)

    return pl.select(
        latitude=angle(r"^([+-])(\d\d)(..)(..)[+-].{7}$"),
        longitude=angle(r"^[+-].{6}([+-])(\d{3})(..)(..)$"),
    )


def read_pentad(text: pl.Series) -> pl.DataFrame:
    """The middle of a square of 5 minutes. 3355_1825 has its corner at 33°55' S, 18°25' E."""
    parts = pl.lit(text).str.extract_groups(r"^(\d\d)(\d\d)_(\d\d)(\d\d)$").struct
    south, east = (parts[i].cast(float) + (parts[i + 1].cast(float) + 2.5) / 60 for i in (0, 2))
    return pl.select(latitude=-south, longitude=east)


def read_grid_reference(text: pl.Series) -> pl.DataFrame:
    """The middle of a square such as TL8782 of the British grid, or J3374 of the Irish one."""
    from pyproj import Transformer

    tidy = text.str.to_uppercase().str.replace_all(" ", "")
    parts = tidy.str.extract_groups(r"^([HNOST])?I?([A-HJ-Z])((?:\d\d){1,5})$").struct.unnest()
    grids, metres = np.zeros(len(text)), np.zeros((len(text), 2))
    for index, (region, square, digits) in enumerate(parts.iter_rows()):
        if digits is not None:
            half = len(digits) // 2
            within = (np.array([int(digits[:half]), int(digits[half:])]) + 0.5) / 10**half
            # Letters fill a block of five by five from the north-west, and S is Britain's origin.
            offset = 5 * (_cell(region or "S") - _cell("S")) + _cell(square)
            grids[index] = _BRITISH_GRID if region else _IRISH_GRID
            metres[index] = 100_000 * (offset + within)
    degrees = np.full((2, len(text)), np.nan)
    for grid in set(grids) - {0}:
        to_degrees = Transformer.from_crs(int(grid), _WGS84)
        degrees[:, grids == grid] = to_degrees.transform(*metres[grids == grid].T.tolist())
    return pl.DataFrame({"latitude": degrees[0], "longitude": degrees[1]}, nan_to_null=True)


def _cell(letter: str) -> np.ndarray:
    row, column = divmod(_GRID_LETTERS.index(letter), 5)
    return np.array([column, 4 - row])
