"""Hidden semi-Markov models: when an animal's seasons begin and end."""

from typing import TYPE_CHECKING

from phenomolt.hsmm.families.custom import Family
from phenomolt.hsmm.model import Model

__all__ = ["Family", "Fit", "Fits", "Model", "fit", "fit_each"]

if TYPE_CHECKING:
    from phenomolt.hsmm.api import fit, fit_each
    from phenomolt.hsmm.results.fit import Fit
    from phenomolt.hsmm.results.fits import Fits
else:
    # Fitting loads on first use, since simulating and decoding need none of its layers.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'phenomolt.hsmm' has no attribute {name!r}")
        import phenomolt.hsmm.api as api

        return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
