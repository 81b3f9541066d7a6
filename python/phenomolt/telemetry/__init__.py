"""From raw tag data to a regular table of behavior. `prepare` runs all the steps."""

from phenomolt.telemetry.preparation import TagTable, prepare
from phenomolt.telemetry.projection import Projection
from phenomolt.telemetry.settings import Settings
from phenomolt.telemetry.steps import (
    count_dives,
    filter_fixes,
    fit_track,
    haul_out,
    read_dives,
    read_fixes,
    read_percent_dry,
)
from phenomolt.telemetry.tracks import Track

__all__ = [
    "Projection",
    "Settings",
    "TagTable",
    "Track",
    "count_dives",
    "filter_fixes",
    "fit_track",
    "haul_out",
    "prepare",
    "read_dives",
    "read_fixes",
    "read_percent_dry",
]
