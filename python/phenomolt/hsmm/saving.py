"""Fits of seasons as plain data, and back."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from phenomolt import storage
from phenomolt.files import PathLike
from phenomolt.hsmm.data.sequences import MOST_STEPS, Reading, Sequences, read
from phenomolt.hsmm.each import Fits
from phenomolt.hsmm.families.channels import Channel, Family
from phenomolt.hsmm.families.sojourns import Sojourn
from phenomolt.hsmm.fitting.guards import PRIOR
from phenomolt.hsmm.fitting.starts import MOST_KNOTS
from phenomolt.hsmm.model import Model
from phenomolt.hsmm.results import Fit, Sampled
from phenomolt.hsmm.spec.structure import Structure
from phenomolt.results.schema import read_finding, write_finding
from phenomolt.storage import Saved

# A user's family is code, which is never saved. So what it would compute is saved in its place.
_COMPUTED = ("path", "probabilities", "boundary_draws", "linked_errors")


def save(fit: Fit | Fits, path: PathLike) -> Path:
    sequences = fit.sequences
    step = sequences.reading.step
    shared = {
        "reading": asdict(replace(sequences.reading, step=step and sequences.clock.step_option)),
        "channels": [_pack_channel(channel) for channel in sequences.channels],
    }
    if isinstance(fit, Fit):
        saved = _pack(fit)
    else:
        keys = {
            "fitted": list(fit.fitted),
            "reasons": [[*key, text] for key, text in fit.reasons.items()],
        }
        parts = [_pack(part) for part in fit.fitted.values()]
        saved = Saved("seasons_each", keys, parts=parts, version=parts[0].version)
    return storage.save(
        replace(saved, settings=saved.settings | shared, tables={"rows": sequences.table}), path
    )


def restore(saved: Saved) -> Fit | Fits:
    channels = [_unpack_channel(**entry) for entry in saved.settings["channels"]]
    sequences = read(saved.tables["rows"], channels, Reading(**saved.settings["reading"]))
    if saved.kind == "seasons":
        return _unpack(saved, sequences)
    animals = [sequences.only([animal]) for animal in range(sequences.count)]
    parts = zip(saved.settings["fitted"], saved.parts, strict=True)
    fitted = {(animal, states): _unpack(part, animals[animal]) for (animal, states), part in parts}
    fits = Fits(
        sequences,
        fitted,
        {(animal, states): text for animal, states, text in saved.settings["reasons"]},
    )
    fits.summary()  # Wrong keys or findings should fail here, and not in later use.
    return fits


def _pack_channel(channel: Channel) -> dict[str, Any]:
    own = dict(channel.family.parameters) if channel.kind == "custom" else None
    return {
        "columns": channel.columns,
        "family": channel.family.name,
        "levels": channel.levels,
        "parameters": own,
    }


def _unpack_channel(
    columns: list[str], family: str, levels: list[str], parameters: dict[str, str] | None
) -> Channel:
    channel = Channel.of(columns, family if parameters is None else Family(family, parameters))
    return replace(channel, levels=tuple(levels))


def _pack(fit: Fit) -> Saved:
    structure = fit.model.structure
    arrays = {
        "coordinates": fit.model.coordinates,
        "rules": fit.rules,
        "held": fit.held,
        "history": fit.history,
    }
    if fit.sampled is not None:
        arrays["draws"] = fit.sampled.coordinates
    if any(channel.kind == "custom" for channel in structure.channels):
        arrays |= {name: getattr(fit, name) for name in _COMPUTED[: 3 if fit.sampled else 4]}
    settings = {
        "options": fit.settings,
        "coordinate_names": [slot.name for slot in structure.slots],
        "sojourns": [sojourn and asdict(sojourn) for sojourn in structure.sojourns],
        "incomplete_first_stay": structure.incomplete_first_stay,
        "observed_steps": fit.observed_steps,
        "warnings": list(map(write_finding, fit.warnings)),
        "sampler": fit.sampled and fit.sampled.description,
    }
    return Saved("seasons", settings, arrays=arrays, version=fit.version)


def _unpack(saved: Saved, sequences: Sequences) -> Fit:
    settings, arrays = saved.settings, saved.arrays
    sojourns = tuple(entry and Sojourn(**entry) for entry in settings["sojourns"])
    if not all(sojourn is None or _is_possible(sojourn) for sojourn in sojourns):
        raise ValueError("a sojourn is impossible")
    structure = Structure(sequences.channels, sojourns, bool(settings["incomplete_first_stay"]))
    shapes = [arrays[name].shape for name in ("coordinates", "held", "rules")]
    if shapes != [(structure.size,), (structure.size,), (structure.size, PRIOR + 1)]:
        raise ValueError("the parameters do not match the model")
    fit = Fit(
        sequences=sequences,
        model=Model.at(structure, arrays["coordinates"]),
        rules=arrays["rules"],
        held=arrays["held"],
        history=arrays["history"],
        observed_steps=settings["observed_steps"],
        warnings=[read_finding(entry) for entry in settings["warnings"]],
        settings=settings["options"],
        sampled=Sampled(arrays["draws"], settings["sampler"]) if "draws" in arrays else None,
        version=saved.version,
    )
    vars(fit).update({name: arrays[name] for name in _COMPUTED if name in arrays})
    # A wrong setting should fail here, and not in later use.
    fit.describe()
    np.random.SeedSequence(fit.settings["seed"])
    return fit


def _is_possible(sojourn: Sojourn) -> bool:
    """These numbers size arrays in Rust, where running out of memory ends the process."""
    counts = (sojourn.shortest, sojourn.knots, sojourn.spacing)
    return (
        all(isinstance(count, int) and count >= 0 for count in counts)
        and isinstance(sojourn.decay, int | float)
        and sojourn.knots <= MOST_KNOTS
        and sojourn.shortest + (sojourn.knots + 1) * sojourn.spacing <= MOST_STEPS
    )
