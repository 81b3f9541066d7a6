"""A small export with a file of every layout, and a campaign of generated bad input on it.

python tests/robustness/tag_exports.py --cases 2000
"""

import shutil
import sys
from datetime import datetime, timedelta
from functools import cache

import campaign
import numpy as np
import polars as pl

from phenomolt import telemetry


def stamps(hours, pattern="%H:%M:%S %d-%b-%Y"):
    return [f"{datetime(2020, 3, 13) + timedelta(hours=float(hour)):{pattern}}" for hour in hours]


@cache
def files():
    rng, hours = np.random.default_rng(1), np.arange(0, 48, 2)
    east, north = ((start + rng.normal(0, 0.01, 24).cumsum()).round(4) for start in (10, 60))
    tag, place = {"DeployID": "Søl", "Ptt": 7}, {"Latitude": north, "Longitude": east}
    days, clock = stamps(hours + 1, "%d-%b-%Y"), stamps(hours + 1, "%H:%M:%S")
    iso = "%Y-%m-%d %H:%M:%S"
    kinds = ["Percent", "TwentyMinTimeline", "DiveDepth", "DiveDepth", "DiveDepth"]
    tables = {
        "Locations": tag
        | {"Date": stamps(hours), "Type": "Argos", "Quality": "A", **place}
        | {"Error Semi-major axis": 900, "Error Semi-minor axis": 200, "eor": 80},
        "RawArgos": {"PTT": 8, "Class": "B", "PassDate": days, "PassTime": clock, **place},
        "FastGPS": {"Name": "Søl", "Day": days, "Time": clock, **place, "Id": 3, "Range": 100},
        "Histos": tag
        | {"HistType": kinds, "Date": stamps([0, 24, 3, 9, 15])}
        | {f"Bin{n}": [n * 4, n % 2, 1, 2, 3] for n in range(1, 25)},
        "Behavior": {"DeployID": "b", "Start": stamps(hours), "End": stamps(hours + 2)}
        | {"What": ["Message", "Dive", "Surface"] * 8},
        "dry": {"id": "b", "time": stamps(hours, iso), "percent_dry": 2.5 + hours},
        "counts": {"id": "c", "time": stamps(hours * 3 + 3, iso), "num_dives": hours},
        "events": {"timestamp": stamps(hours, iso), "location-long": east, "location-lat": north}
        | {"visible": ["true"] * 23 + ["false"], "tag-local-identifier": "t"},
        "reference": {"tag-id": ["7", "8", "t", "t", "Søl", "b", "c"], "animal-id": list("ABCDAEF")}
        | {"deploy-on-date": stamps([0, 0, 0, 24, 0, 0, 0], iso)}
        | {"deploy-off-date": stamps([99, 99, 20, 99, 99, 99, 99], iso)},
    }
    return {name: pl.DataFrame(columns) for name, columns in tables.items()}


def write_export(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, table in files().items():
        table.write_csv(folder / f"{name}.csv")
    return folder


def exports(rng, folder):
    name = rng.choice(list(files()))
    source = campaign.spoilt_source(files()[name], rng, folder)
    if isinstance(source, pl.DataFrame):
        roles = {"Histos": rng.choice(["dives", "percent_dry"]), "dry": "percent_dry"}
        roles |= {"Behavior": "dives", "counts": "dives", "reference": "deployments"}
        sources = {"gps": files()["events"], roles.get(name, rng.choice(["argos", "gps"])): source}
    else:
        export = write_export(folder / "export")
        for other in export.iterdir():
            if other.stem == name or rng.random() < 0.7:
                other.unlink()
        source.rename(export / f"{name}{source.suffix}")
        sources = {"folder": export}
    campaign.require_finite(telemetry.prepare(**sources, dive_coverage=rng.choice([1, 0.1])))


if __name__ == "__main__":
    campaign.READERS = {"exports": exports}
    sys.exit(campaign.main())
