"""Birds in a scheme's export that are full-grown, but could not be aged."""

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.records.ledger import Ledger, matches
from phenomolt.records.loading import Loaded
from phenomolt.records.records import ACTIVE, INACTIVE, OLD
from phenomolt.records.schemes import NOT_ADULT, SCHEMES
from phenomolt.text import plural

_NOTABLE_SHARE = 0.1


def settle_unaged(loaded: Loaded, states: np.ndarray, days: Floats, ledger: Ledger) -> None:
    """Keep them if it is molt that hides their age, and otherwise leave them out.

    Where young birds molt completely too, all look alike afterwards. Leaving those out would lose
    the end of molt. Unaged birds that are as often unmolted as adults may be juveniles instead.
    """
    ages = loaded.columns["age"]
    unaged = matches(ages, SCHEMES[str(loaded.options.scheme)].unaged) & ledger.kept
    if not unaged.any():
        return
    adult, is_active = ledger.kept & ~unaged, ledger.kept & (states == ACTIVE)
    midpoint = np.median(days[is_active]) if is_active.any() else np.inf
    is_unmolted = (states == OLD) | ((states == INACTIVE) & (days < midpoint))
    # Birds that rest after the adults' molt may be juveniles, unless some are seen to join it.
    have_molted = (states[unaged] != INACTIVE).any()
    count, cited = plural(ledger.count(unaged), "record"), ledger.cite(unaged, ages)
    if have_molted and adult.any() and is_unmolted[unaged].mean() < is_unmolted[adult].mean() / 2:
        ledger.note(
            "unaged_kept",
            f"Kept {count} of birds of unknown age, since molt seems to be what hides it",
            "Leaving them out would make molt seem longer. If young birds molt later than adults, "
            "the estimates lie between the two.",
            cited,
        )
        return
    if unaged.sum() > _NOTABLE_SHARE * ledger.kept.sum():
        ledger.report(
            "unaged_left_out",
            f"Left out {count} of birds of unknown age",
            "That is fair only if birds are as easy to age after molt as before. Compare a fit "
            "with `all_ages`, and a `where` that leaves out known juveniles.",
            cited,
        )
    ledger.drop(unaged, NOT_ADULT, ages)
