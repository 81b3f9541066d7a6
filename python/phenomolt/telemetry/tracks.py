"""One animal's path, as a continuous-time correlated random walk."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from phenomolt import _core, tables
from phenomolt.arrays import Floats, Integers
from phenomolt.findings import DataError
from phenomolt.telemetry.filtering import ELLIPSE
from phenomolt.telemetry.projection import GLOBE, Projection
from phenomolt.telemetry.settings import Settings
from phenomolt.telemetry.times import SECOND, timestamps

# Keeps each covariance positive definite in floating point, whatever the shape of its ellipse.
_AXES_METRES = (1.0, 1e6)
_SUSPICIOUS_LEG_METRES = 1e6


@dataclass(frozen=True)
class Track:
    """A fitted track.

    Attributes:
        persistence: The seconds over which the correlation of velocity falls to 1/e.
        diffusion: How fast the variance of x, or of y, grows in the long run, in m²/s.
        log_likelihood: Of all later fixes given the first, with positions in metres.
        brownian: Whether a walk with no persistence at all fits as well.
    """

    id: str
    projection: Projection
    persistence: float
    diffusion: float
    log_likelihood: float
    brownian: bool
    converged: bool
    instants: Integers = field(repr=False)
    walk: _core.RandomWalk = field(repr=False)

    def predict(self, times: Any) -> pl.DataFrame:
        """Positions, with their covariance on the projection, in metres.

        Args:
            times: Any times, as text or datetimes. Those without a zone are UTC.
        """
        given = tables.to_timestamps(pl.Series("times", times))
        if given.has_nulls():
            raise DataError("The times to predict at cannot be missing.")
        instants = given.dt.epoch("us").to_numpy()
        x, y, var_x, cov_xy, var_y = self.smooth(instants)
        longitude, latitude = self.projection.inverse(x, y)
        place = {"x": x, "y": y, "longitude": longitude, "latitude": latitude}
        spread = {"var_x": var_x, "cov_xy": cov_xy, "var_y": var_y}
        return pl.DataFrame({"time": timestamps(instants), **place, **spread})

    def smooth(self, instants: Integers) -> Floats:
        """Rows of x, y, var x, covariance and var y.

        Args:
            instants: Times in microseconds since 1970.
        """
        seconds = (instants - self.instants[0]) / SECOND
        return self.walk.smooth(self.persistence, self.diffusion, seconds).T

    def gaps(self, instants: Integers) -> Floats:
        """The microseconds between the fixes around each time; infinite outside the track.

        Args:
            instants: Times in microseconds since 1970.
        """
        edges = np.r_[-np.inf, self.instants, np.inf]
        after = np.searchsorted(self.instants, instants, "left") + 1
        return edges[after] - edges[np.searchsorted(self.instants, instants, "right")]


def fit_sorted(fixes: pl.DataFrame, projection: Projection | None, settings: Settings) -> Track:
    """Without a projection, the track gets one of its own."""
    animal = fixes["id"][0]
    longitude, latitude = fixes["longitude"].to_numpy(), fixes["latitude"].to_numpy()
    projection = projection or Projection.around(longitude, latitude)
    places = projection.forward(longitude, latitude)
    if _is_cut(longitude, latitude, places):
        raise DataError(
            f"The track of {animal!r} runs off the edge of the projection {projection.name!r}. "
            "Leave out `crs` to have a suitable one chosen."
        )
    east, north = np.eye(2)[:, :, None]
    if settings.rotate_ellipses:
        east, north = projection.compass(longitude, latitude, places)
    instants = fixes["time"].to_physical().to_numpy()
    errors = _covariances(fixes, east, north)
    walk = _core.RandomWalk(np.vstack([(instants - instants[0]) / SECOND, places, errors]).T)
    try:
        return Track(animal, projection, *walk.fit(), instants, walk)
    except DataError as error:
        raise DataError(f"Cannot fit the track of {animal!r}. {error}") from error


def _is_cut(longitude: Floats, latitude: Floats, places: Floats) -> bool:
    if not np.isfinite(places).all():
        return True
    legs = np.hypot(*np.diff(places))
    long = np.flatnonzero(legs > _SUSPICIOUS_LEG_METRES)
    ends = [values[rows].tolist() for rows in (long, long + 1) for values in (longitude, latitude)]
    return bool((legs[long] > 10 * np.array(GLOBE.inv(*ends)[2])).any())


def _covariances(fixes: pl.DataFrame, east: Floats, north: Floats) -> Floats:
    """Rows of var x, covariance and var y. An Argos semi-axis is √2 standard deviations."""
    major, minor, orientation = (fixes[name].to_numpy() for name in ELLIPSE)
    sine, cosine = np.sin(np.radians(orientation)), np.cos(np.radians(orientation))
    along = major.clip(*_AXES_METRES) * (sine * east + cosine * north)
    across = minor.clip(*_AXES_METRES) * (cosine * east - sine * north)
    return (along[[0, 0, 1]] * along[[0, 1, 1]] + across[[0, 0, 1]] * across[[0, 1, 1]]) / 2
