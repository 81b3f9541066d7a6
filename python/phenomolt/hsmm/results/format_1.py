"""Brings a saved fit of seasons from format 1 to the present schema."""

from dataclasses import replace

import numpy as np
import polars as pl

from phenomolt.hsmm.data.sequences import ReadOptions
from phenomolt.hsmm.data.steps import Rows, lay_out
from phenomolt.hsmm.families.channels import Channel
from phenomolt.hsmm.fitting.posterior import name_values, quantities_of
from phenomolt.hsmm.results import schema
from phenomolt.storage import Saved

_RENAMED_ARRAYS = {"rules": "constraints", "held": "at_limit", "draws": "values"}


def migrate(saved: Saved) -> Saved:
    """Format 1 has its rows sorted and typed, but leaves their steps to be worked out."""
    if saved.format > 1:
        return saved
    table, channels = (
        saved.tables["rows"],
        tuple(map(schema.read_channel, saved.settings["channels"])),
    )
    numbers = pl.int_range(1, table.height + 1, eager=True)
    sequences = lay_out(Rows(table, numbers, ReadOptions(**saved.settings["reading"])), channels)
    if saved.kind == "seasons":
        saved = _migrate_fit(saved, channels)
    parts = [_migrate_fit(part, channels) for part in saved.parts]
    return schema.with_sequences(replace(saved, parts=parts), sequences)


def _migrate_fit(saved: Saved, channels: tuple[Channel, ...]) -> Saved:
    settings = dict(saved.settings)
    arrays = {_RENAMED_ARRAYS.get(name, name): array for name, array in saved.arrays.items()}
    settings["options"] = settings["options"] | {"priors": {}}
    settings["sojourns"] = [
        entry and {"name" if key == "family" else key: value for key, value in entry.items()}
        for entry in settings["sojourns"]
    ]
    if "values" in arrays:
        # Divergences were recorded only in the warnings.
        result = {
            "divergences": 0,
            "sampler": settings["sampler"],
            "seed": settings["options"]["seed"],
        }
        settings |= {"method": "bayes", "result": result}
    saved = replace(saved, settings=settings, arrays=arrays)
    if "linked_errors" in arrays:
        # A fit with a user's family has its standard errors, on the scale of the link.
        model = schema.read_model(saved, channels)
        quantities = quantities_of(model.structure, model.coordinates)
        values = name_values(model.structure, quantities, model.coordinates)
        slopes = [quantity.link.slope(values[quantity.name]) for quantity in quantities]
        arrays["std_errors"] = arrays["linked_errors"] * np.array(slopes)
    return saved
