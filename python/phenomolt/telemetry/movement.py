"""Positions and displacements on the grid."""

import numpy as np
import polars as pl

from phenomolt.arrays import Integers
from phenomolt.findings import Finding
from phenomolt.parallel import map_threads
from phenomolt.telemetry.projection import GLOBE, Projection
from phenomolt.telemetry.settings import Settings
from phenomolt.telemetry.tracks import Track, fit_sorted

COLUMNS = ["dx_km", "dy_km", "x", "y", "longitude", "latitude", "position_sd_km"]

_MOST_DISTORTION = 0.1


class Movement:
    """All animals' tracks, and the one projection of their `x` and `y`.

    No one projection suits fixes from all over the globe. Unless the user chose it, such tracks
    are each fitted on their own, and their displacements are measured on the ellipsoid.
    """

    def __init__(self, fixes: pl.DataFrame, settings: Settings) -> None:
        """`fixes` are the kept ones, sorted by animal and time."""
        self._settings = settings
        self.findings: list[Finding] = []
        places = fixes["longitude"], fixes["latitude"]
        chosen = settings.crs is not None
        self.projection = Projection(settings.crs) if chosen else Projection.around(*places)
        distortion = self.projection.distortion(*places)
        self._flat = chosen or distortion <= _MOST_DISTORTION
        if distortion > _MOST_DISTORTION:
            self.findings.append(_distorted(distortion) if chosen else _WIDE_RANGE)
        shared = self.projection if self._flat else None
        animals = fixes.partition_by("id")
        tracks = map_threads(lambda rows: fit_sorted(rows, shared, settings), animals)
        self.tracks = {track.id: track for track in tracks}

    def on_grid(self, animal: str, instants: Integers) -> np.ndarray:
        """A row for each of COLUMNS, with NaN where it is missing."""
        values = np.full((len(COLUMNS), instants.size), np.nan)
        if track := self.tracks.get(animal):
            times = np.r_[instants[:1] - self._settings.step_length, instants]
            values = self._along(track, times)
        return values

    def _along(self, track: Track, instants: Integers) -> np.ndarray:
        gaps = track.gaps(instants)
        within = np.isfinite(gaps)
        smoothed = np.full((7, instants.size), np.nan)
        smoothed[:5, within] = track.smooth(instants[within])
        smoothed[5:, within] = track.projection.inverse(*smoothed[:2, within])
        # Deep inside a long gap, a track can leave the part of the plane that shows the globe.
        smoothed[:, ~np.isfinite(smoothed[5])] = np.nan
        places, (var_x, _, var_y), degrees = smoothed[:2], smoothed[2:5], smoothed[5:]
        if self._flat:
            steps = np.diff(places) / 1000
        else:
            places[:, within] = self.projection.forward(*degrees[:, within])
            bearing, _, metres = GLOBE.inv(*degrees[:, :-1].tolist(), *degrees[:, 1:].tolist())
            heading = np.radians(bearing)
            steps = np.array([np.sin(heading), np.cos(heading)]) * metres / 1000
        unseen = gaps > self._settings.gap_length
        steps[:, unseen[:-1] | unseen[1:]] = np.nan
        steps[np.abs(steps) > self._settings.step_limit_km] = np.nan
        spread = np.sqrt(var_x + var_y) / 1000
        return np.vstack([steps, places[:, 1:], degrees[:, 1:], spread[1:]])


_WIDE_RANGE = Finding(
    "wide_range",
    "The fixes span too much of the globe for one projection. `dx_km` and `dy_km` are distances "
    "east and north on the globe, and not the differences of `x` and `y`.",
    severity="note",
)


def _distorted(distortion: float) -> Finding:
    return Finding(
        "distorted_projection",
        f"The projection changes distances by up to {distortion:.0%} where the animals went.",
        "Leave out `crs` to have a suitable one chosen.",
    )
