"""Hidden semi-Markov models: when an animal's seasons begin and end."""

from phenomolt.hsmm.each import Fits, fit_each
from phenomolt.hsmm.families.channels import Family
from phenomolt.hsmm.model import Model
from phenomolt.hsmm.results import Fit
from phenomolt.hsmm.shared import fit

__all__ = ["Family", "Fit", "Fits", "Model", "fit", "fit_each"]
