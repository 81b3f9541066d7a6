"""Priors, and the language in which users write them."""

import math
import re
from dataclasses import dataclass

from phenomolt.findings import DataError

_FORMS = (
    "flat, uniform(lower, upper), normal(mean, sd), half_normal(sd), "
    "truncated_normal(mean, sd, lower, upper), lognormal(mean, sd), student_t(df, mean, scale), "
    "dirichlet(concentration)"
)


@dataclass(frozen=True)
class Prior:
    """A density, truncated to a range. With `on_link`, both are of the parameter's link."""

    family: str = "flat"
    arguments: tuple[float, ...] = ()
    lower: float = -math.inf
    upper: float = math.inf
    on_link: bool = False

    def __str__(self) -> str:
        listed = ", ".join(f"{argument:.4g}" for argument in self.arguments)
        text = f"{self.family}({listed})" if listed else self.family
        if math.isfinite(self.lower):
            text += f" from {self.lower:g}"
        return text + (f" to {self.upper:g}" if math.isfinite(self.upper) else "")


def parse_prior(name: str, text: object) -> Prior:
    call = re.fullmatch(r"\s*([a-z_ -]+?)\s*(?:\((.*)\))?\s*", str(text).lower())
    family, listed = call.groups() if call else ("", None)
    try:
        numbers = [float(number) for number in listed.split(",")] if listed else []
    except ValueError:
        numbers = [math.nan]
    match (re.sub("[_ -]", "", family), *numbers):
        case ("flat",):
            prior = Prior()
        case ("uniform", float(lower), float(upper)):
            prior = Prior("flat", (), lower, upper)
        case ("normal", float(mean), float(sd)):
            prior = Prior("normal", (mean, sd))
        case ("halfnormal", float(sd)):
            prior = Prior("normal", (0, sd), lower=0)
        case ("truncatednormal", float(mean), float(sd), float(lower), float(upper)):
            prior = Prior("normal", (mean, sd), lower, upper)
        case ("lognormal", float(mean), float(sd)):
            prior = Prior("lognormal", (mean, sd), lower=0)
        case ("studentt", float(freedom), float(mean), float(scale)) if freedom > 0:
            prior = Prior("student_t", (freedom, mean, scale))
        case ("dirichlet", float(concentration)):
            prior = Prior("dirichlet", (concentration,))
        case _:
            raise DataError(f"The prior for {name}, {text!r}, is not one of: {_FORMS}.")
    is_spread = not prior.arguments or prior.arguments[-1] > 0
    if not (all(map(math.isfinite, numbers)) and is_spread and prior.lower < prior.upper):
        raise DataError(
            f"The prior for {name}, {text!r}, needs finite numbers, a positive spread, and a "
            "lower end below its upper end."
        )
    return prior
