"""Between the globe and a plane."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from phenomolt.arrays import Floats
from phenomolt.findings import DataError

GLOBE = Geod(ellps="WGS84")

_SAMPLE = 2_000
_NUDGE_DEGREES = 1e-5


class Projection:
    """A map projection in metres.

    Args:
        crs: Anything that `pyproj.CRS` accepts.
    """

    def __init__(self, crs: Any) -> None:
        try:
            self.crs = CRS.from_user_input(crs)
            self._transformer = Transformer.from_crs("EPSG:4326", self.crs, always_xy=True)
        except ProjError as error:
            raise DataError(f"`crs` {crs!r} is not a projection, such as 'EPSG:3571'.") from error
        if not (self.crs.is_projected and self.crs.axis_info[0].unit_conversion_factor == 1):
            raise DataError(f"`crs` {crs!r} is not in metres. Leave it out to have one chosen.")
        self.name = self.crs.srs.removesuffix(" +type=crs")

    @classmethod
    def around(cls, longitude: ArrayLike, latitude: ArrayLike, kind: str = "laea") -> "Projection":
        """An azimuthal projection, which has no edge at the date line, centred on these places.

        Args:
            longitude, latitude: In degrees.
            kind: PROJ's name for the projection.
        """
        longitudes, latitudes = np.radians(_sample(longitude)), np.radians(_sample(latitude))
        level = np.mean(np.cos(latitudes) * np.exp(1j * longitudes))
        centre = np.degrees([np.angle(level), np.arctan2(np.sin(latitudes).mean(), abs(level))])
        return cls(f"+proj={kind} +lon_0={centre[0]:.1f} +lat_0={centre[1]:.1f} +datum=WGS84")

    def forward(self, longitude: ArrayLike, latitude: ArrayLike) -> Floats:
        """x and y, as two rows. Places that the projection cannot show are infinite.

        Args:
            longitude, latitude: In degrees.
        """
        return self._transform(longitude, latitude, "FORWARD")

    def inverse(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """Longitude and latitude, as two rows.

        Args:
            x, y: In metres.
        """
        return self._transform(x, y, "INVERSE")

    def compass(self, longitude: Floats, latitude: Floats, places: Floats) -> tuple[Floats, Floats]:
        """How x and y move for a metre east, and for a metre north.

        Args:
            longitude, latitude: In degrees.
            places: The same places, from `forward`.
        """
        radians = np.radians(np.clip(latitude, -89.9999, 89.9999))
        shrink = 1 - GLOBE.es * np.sin(radians) ** 2
        degree = np.radians(GLOBE.a) / np.sqrt(shrink)
        # Nudges go towards Greenwich and the equator, away from the edges of the globe.
        eastward = np.copysign(_NUDGE_DEGREES / np.cos(radians), -longitude)
        northward = np.copysign(_NUDGE_DEGREES, -latitude)
        east = self.forward(longitude + eastward, latitude) - places
        north = self.forward(longitude, latitude + northward) - places
        east /= eastward * degree * np.cos(radians)
        north /= northward * degree * (1 - GLOBE.es) / shrink
        return east, north

    def distortion(self, longitude: ArrayLike, latitude: ArrayLike) -> float:
        """The largest relative error in a short distance, at a sample of these places.

        Args:
            longitude, latitude: In degrees.
        """
        longitudes, latitudes = _sample(longitude), _sample(latitude)
        with np.errstate(invalid="ignore"):
            compass = self.compass(longitudes, latitudes, self.forward(longitudes, latitudes))
        jacobians = np.array(compass).T
        if not np.isfinite(jacobians).all():
            return np.inf
        return float(np.abs(np.linalg.svd(jacobians, compute_uv=False) - 1).max())

    def _transform(self, first: ArrayLike, second: ArrayLike, direction: str) -> Floats:
        result = np.array([first, second], dtype=float)
        self._transformer.transform(*result, direction=direction, inplace=True)  # type: ignore[call-overload]
        return result


def _sample(values: ArrayLike) -> Floats:
    values = np.asarray(values, dtype=float)
    return values[:: values.size // _SAMPLE + 1]
