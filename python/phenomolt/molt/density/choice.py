"""From the specification and the classes of record present to one variant of the likelihood."""

from typing import NamedTuple

import numpy as np
import polars as pl

from phenomolt.findings import DataError, Finding
from phenomolt.molt.density import flexible
from phenomolt.molt.density.native import Observations
from phenomolt.molt.density.observations import repeated_animals
from phenomolt.molt.spec.specification import Specification
from phenomolt.molt.spec.variant import CURVE_EDGES, LUMPABLE, SAMPLED, Variant
from phenomolt.records import STATES, Records
from phenomolt.records.records import ACTIVE, INACTIVE, NEW, OLD

# With fewer animals that have two scores, a capture curve leans on its prior.
_ENOUGH_FOR_CURVE = 5


_BENDS = "which departs from the published one as far as the records show"
_REASONS = {
    3: f"{_BENDS}, for molting animals alone",
    4: f"{_BENDS}, for molting and new animals",
    5: f"{_BENDS}, for old and molting animals",
}


class Choice(NamedTuple):
    type: int
    lumped: bool
    reason: str


def choose_type(records: Records, specification: Specification) -> Choice:
    """The type and lumping that match the classes of record present."""
    table, counts = records.table, list(records.state_counts().values())
    if table.is_empty():
        raise DataError("The table has no usable records.")
    scored = int(_is_scored(records).sum())
    has_stages = "stage" in table.columns and counts[ACTIVE] > 0
    lumped = bool(counts[INACTIVE]) if specification.lumped is None else specification.lumped
    if specification.is_flexible and specification.lumped is None:
        # Inactive records can stand beside old and new ones.
        lumped = lumped and not (counts[OLD] and counts[NEW])
    has_both_ends = lumped or counts[INACTIVE] or (counts[OLD] and counts[NEW])
    if isinstance(specification.type, int):
        chosen, reason = specification.type, "as you asked"
        lumped = lumped and (bool(specification.lumped) or chosen in LUMPABLE)
    elif not scored:
        chosen, reason = 1, "because no molting animal has a score"
    elif has_both_ends and scored < counts[ACTIVE]:
        chosen, reason = 12, "because only some molting animals have scores"
    elif has_both_ends:
        chosen, reason = 2, "because the records hold scores, and animals that are not molting"
    elif counts[OLD]:
        chosen, reason = 5, "because the records hold old and molting animals, but no new ones"
    elif counts[NEW]:
        chosen, reason = 4, "because the records hold molting and new animals, but no old ones"
    else:
        chosen, reason = 3, "because the records hold only molting animals"

    if lumped and chosen not in LUMPABLE:
        raise DataError(f"Lumping applies to types 1, 2 and 12, not to type {chosen}.")
    if counts[INACTIVE] and not lumped and chosen != 3 and not specification.is_flexible:
        raise DataError(
            f"{counts[INACTIVE]:,} records are inactive, which does not say whether they are old "
            "or new. Use lumped=True with type 1, 2 or 12, or use type=3."
        )
    if has_stages and chosen != 1:
        raise DataError(f"Stages have no scores, so they need type=1, not type={chosen}.")
    if chosen in (3, 4, 5) and counts[ACTIVE] and not scored:
        raise DataError(f"Type {chosen} needs scores, but no molting animal has one. Use type=1.")
    if chosen == 2 and scored < counts[ACTIVE]:
        raise DataError(
            "Type 2 needs a score for every molting animal, but "
            f"{counts[ACTIVE] - scored:,} have none, and leaving them out would bias the fit. Use "
            "type=12, which takes both kinds of record, or type=1."
        )
    return Choice(
        chosen, lumped, _REASONS.get(chosen, _BENDS) if specification.is_flexible else reason
    )


def _is_scored(records: Records) -> pl.Series:
    return (records.table["state"] == "active") & records.table["score"].is_not_null()


def leave_out_unsampled(records: Records, chosen: int) -> Records:
    """The records without those that have no weight in this type."""
    for kind, state in enumerate(STATES):
        if kind not in SAMPLED[chosen]:
            reason = f"{state} animals take no part in type {chosen}"
            records = records.without(records.table["state"] == state, reason)
    if chosen == 3:
        records = records.without(~_is_scored(records), "type 3 needs a score")
    if not len(records):
        raise DataError(f"No record is of a class that type {chosen} uses.")
    return records


def are_stage_dates(records: Records, specification: Specification) -> bool:
    if specification.sampling is None:
        return specification.is_flexible and flexible.look_like_stage_dates(records)
    is_asked = specification.sampling == "stage_dates"
    if is_asked and ("animal" not in records.table.columns or records.table["score"].has_nulls()):
        raise DataError("sampling='stage_dates' needs an id column, and a score in every row.")
    return is_asked


def complete_variant(
    records: Records,
    seen: Observations,
    specification: Specification,
    choice: Choice,
    stage_dates: bool,
) -> Variant:
    """The remaining options, given the records that the type uses."""
    (chosen, lumped, _), is_flexible = choice, specification.is_flexible
    is_linked = stage_dates or repeated_animals(seen, specification.recaptures) is not None
    recaptures = specification.recaptures if is_linked else None
    has_scores = chosen != 1 and bool(seen.is_scored.any())
    rescored = animals_with_two_scores(seen) if has_scores else 0
    vary_duration = (
        is_flexible if specification.vary_duration is None else specification.vary_duration
    )
    capture: str = specification.capture
    if capture == "auto":
        capture = "equal"
        if has_scores and not stage_dates and (is_flexible or recaptures == "joint"):
            capture = "curve" if is_flexible or rescored else "equal" if chosen == 3 else "constant"
    cuts = max(len(records.options.stages or ()) - 3, 0)
    levels = flexible.choose_levels(records, seen, specification, has_scores, cuts, stage_dates)

    weighs = capture != "equal"
    refusals = {
        "Stage dates are not captures, so they have no capture weights.": weighs and stage_dates,
        f"capture={capture!r} needs scores: without them, fewer molting animals cannot be told "
        "from a shorter molt.": weighs and not has_scores,
        "Type 3 has only molting animals, so it has no capture ratio. Use capture='curve' with "
        "recaptures, or another type.": capture == "constant" and chosen == 3,
        "capture='curve' needs an id column, and animals with two scores in one season. Without "
        "them, use capture='constant'.": capture == "curve" and not (rescored or is_flexible),
        "The published recapture model has no capture weights, varying durations, curved "
        "trajectory or strays. Use "
        "recaptures='joint'.": recaptures == "published" and (weighs or vary_duration or levels),
    }
    for message, applies in refusals.items():
        if applies:
            raise DataError(message)
    curve_edges = levels.edges if levels else CURVE_EDGES
    if capture == "curve" and not levels:
        curve_edges = flexible.between_scores(CURVE_EDGES, seen)
    return Variant(
        type=2 if stage_dates else chosen,
        lumped=lumped,
        recaptures=recaptures,
        capture=capture,
        vary_duration=vary_duration,
        precision=None if chosen == 1 or levels else specification.precision,
        cuts=cuts,
        curve_edges=curve_edges,
        levels=levels,
        is_flexible=is_flexible,
    )


def notes(seen: Observations, specification: Specification, variant: Variant) -> list[Finding]:
    """What the ids could not be used for."""
    if seen.animal is not None and not variant.recaptures:
        molting = " while it was molting" * (specification.recaptures == "published")
        message = f"No animal was caught again{molting}, so this is the model without recaptures."
        return [Finding("no_recaptures", message, severity="note")]
    if variant.recaptures != "joint" or variant.type == 1 or variant.is_flexible:
        return []
    bias = "animals being easier to catch at some stages of molt than at others"
    rescored = animals_with_two_scores(seen)
    if specification.capture == "auto" and not rescored:
        message = f"No animal has two scores, so the fit cannot correct for {bias}."
        return [Finding("no_capture_curve", message, severity="note")]
    if variant.capture == "curve" and rescored < _ENOUGH_FOR_CURVE:
        message = (
            f"Fewer than {_ENOUGH_FOR_CURVE} animals have two scores, so the fit cannot fully "
            f"correct for {bias}."
        )
        return [Finding("few_recaptures", message, severity="note")]
    return []


def animals_with_two_scores(seen: Observations) -> int:
    """Those scored on two different days."""
    if seen.animal is None:
        return 0
    scored = seen.take(seen.is_scored)
    assert scored.animal is not None
    last_day = np.zeros(seen.animal.max() + 1)
    last_day[scored.animal] = scored.day
    return len(np.unique(scored.animal[scored.day != last_day[scored.animal]]))
