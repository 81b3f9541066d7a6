"""Hidden semi-Markov models: when an animal's seasons begin and end."""

from phenomolt.hsmm.api import fit, fit_each
from phenomolt.hsmm.families.custom import Family
from phenomolt.hsmm.model import Model
from phenomolt.hsmm.results.fit import Fit
from phenomolt.hsmm.results.fits import Fits

__all__ = ["Family", "Fit", "Fits", "Model", "fit", "fit_each"]
