"""A log-likelihood as a quadratic in features of its parameters, which costs microseconds.

Under the exact priors it gives the curvature at a mode and, once fitted to true gradients over the
bulk of the posterior, a stand-in for the sampler.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Floats, Integers
from phenomolt.modeling import native
from phenomolt.modeling.parameters import Parameters, Role
from phenomolt.modeling.target import Peak, Target
from phenomolt.parallel import check_stop

# For forward differences, in units of a parameter's scale.
_STEP = 1e-5
# Microseconds for a gradient, below which an expansion would be no faster.
_LEAST_COST = 15
# The dense Hessian of more parameters than this costs as much as a likelihood.
MOST_PARAMETERS = 1000
# Each refit multiplies the weights of earlier gradients, at less typical draws, by this.
_FADING = 0.6
_MOST_ITERATIONS = 100
# The quadratic is trusted so far beyond the range of its points, as a share of that range.
_MARGIN = 0.2


@dataclass(frozen=True)
class Features:
    """What a likelihood is most nearly quadratic in: a variable for each parameter, and products.

    Attributes:
        scales: For each parameter, a change that the likelihood just notices in one record.
        roots: Logs of rates that may be near zero. Their variable is the rate's square root.
        products: Each lists the variables that it multiplies.
    """

    scales: Floats
    roots: Sequence[int] = ()
    products: Sequence[Sequence[int]] = ()

    @cached_property
    def factors(self) -> list[int]:
        return sorted({factor for product in self.products for factor in product})

    def at(self, values: Floats) -> Floats:
        """(draws, features)."""
        variables = values.copy()
        variables[:, self.roots] = np.exp(values[:, self.roots] / 2)
        products = [variables[:, list(product)].prod(axis=1) for product in self.products]
        return np.column_stack([variables, *products])

    def stretches(self, features: Floats) -> Floats:
        """(draws, parameters): the derivative of each variable in its parameter."""
        slopes = np.ones((len(features), len(self.scales)))
        slopes[:, self.roots] = features[:, self.roots] / 2
        return slopes

    def product_slopes(self, features: Floats) -> Floats:
        """(draws, parameters, products): the derivatives of the products in the variables."""
        slopes = np.zeros((len(features), len(self.scales), len(self.products)))
        for number, product in enumerate(map(list, self.products)):
            for place, factor in enumerate(product):
                others = product[:place] + product[place + 1 :]
                slopes[:, factor, number] += features[:, others].prod(axis=1)
        return slopes


class Expandable(Protocol):
    @property
    def cost(self) -> float:
        """Roughly the microseconds that a gradient takes."""

    @property
    def features(self) -> Features: ...

    def posterior(self, layout: _core.Layout) -> _core.Density: ...

    def evaluate(self, values: Floats) -> tuple[Floats, Floats]: ...

    def totals(self, values: Floats) -> Floats:
        """Log-likelihoods without their gradients."""

    def derivatives(self, values: Floats, steps: Floats) -> tuple[Floats, Floats] | None:
        """The gradient and the Hessian. Group effects need no steps."""


def is_worth_expanding(target: Target[Expandable]) -> bool:
    is_small = target.density.dimension > 0 and len(target.parameters) <= MOST_PARAMETERS
    return is_small and not target.integrates and target.likelihood.cost > _LEAST_COST


def _in_likelihood(parameters: Parameters) -> Integers:
    """The positions of the free parameters that the likelihood reads."""
    unread = (Role.GROUP_SD, Role.GROUP_CORRELATION)
    return np.flatnonzero([x.fixed is None and x.role not in unread for x in parameters])


def expand(target: Target[Expandable], position: Floats) -> native.Expansion | None:
    """The likelihood's Taylor expansion at a position, unless that borders on the impossible."""
    features, values = target.likelihood.features, target.values(position[None])
    steps, free = np.zeros(len(features.scales)), _in_likelihood(target.parameters)
    steps[free] = _STEP * features.scales[free]
    steps[target.parameters.positions(Role.GROUP_EFFECT)] = 0
    if (found := target.likelihood.derivatives(values[0], steps)) is None:
        return None
    (gradient, hessian), centre, roots = found, features.at(values), list(features.roots)
    hessian = hessian.copy()
    hessian[roots, roots] -= gradient[roots] / 2
    stretches, extra = features.stretches(centre)[0], (0, len(features.products))
    return native.Expansion(
        roots=roots,
        ranges=[],
        products=list(features.products),
        centre=centre[0],
        slope=np.pad(gradient / stretches, extra),
        hessian=np.pad(hessian / np.outer(stretches, stretches), extra),
    )


def expanded_density(target: Target[Expandable], position: Floats) -> _core.Density:
    """A density with the target's first and second derivatives at this position."""
    expansion = expand(target, position) if is_worth_expanding(target) else None
    return _core.Expansion(expansion).posterior(target.layout) if expansion else target.density


@dataclass(frozen=True)
class FittedExpansion:
    """An `inference.shortcut.StandIn`. It knows the true `gradients` at `values`."""

    peak: Peak[Expandable]
    expansion: native.Expansion
    values: Floats
    gradients: Floats
    weights: Floats

    @classmethod
    def about(cls, peak: Peak[Expandable]) -> Self | None:
        """None if there is nothing to gain."""
        if not is_worth_expanding(peak.target):
            return None
        expansion, nothing = expand(peak.target, peak.mode.position), peak.values[:0]
        return expansion and cls(peak, expansion, nothing, nothing, np.empty(0))

    @cached_property
    def _quadratic(self) -> _core.Expansion:
        return _core.Expansion(self.expansion)

    @cached_property
    def density(self) -> _core.Density:
        return self._quadratic.posterior(self.peak.target.layout)

    @property
    def cost(self) -> float:
        return self.peak.target.likelihood.cost

    def doubts(self, positions: Floats) -> Floats:
        """It errs most in the tails of the variables that need products."""
        factors = self.peak.target.likelihood.features.factors
        if not factors:
            return np.ones(len(positions))
        values = self.peak.target.values(positions)[:, factors]
        scores = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
        return (scores**4).sum(axis=1)

    def log_weights(self, positions: Floats) -> Floats:
        target, totals = self.peak.target, []
        values = target.values(positions)
        block = 1 + int(1e5 / self.cost)
        for first in range(0, len(values), block):
            check_stop()
            totals.append(target.likelihood.totals(values[first : first + block]))
        return np.concatenate(totals) - self._quadratic.evaluate(values)[:, 0]

    def compared(self, positions: Floats) -> tuple[Floats, Self]:
        check_stop()
        values = self.peak.target.values(positions)
        totals, gradients = self.peak.target.likelihood.evaluate(values)
        possible = np.isfinite(totals)
        return totals - self._quadratic.evaluate(values)[:, 0], replace(
            self,
            values=np.vstack([self.values, values[possible]]),
            gradients=np.vstack([self.gradients, gradients[possible]]),
            weights=np.append(_FADING * self.weights, np.ones(possible.sum())),
        )

    def refitted(self, cautious: bool = False) -> Self:
        """By least squares on the gradients, which makes errors in means and variances cancel.

        See Katsevich and Rigollet (2024) on why such a fit betters the Taylor expansion. A
        `cautious` one curves upwards nowhere, and trusts itself only among its points.
        """
        features, old = self.peak.target.likelihood.features, self.expansion
        if len(self.values) < 2 * len(old.centre[features.factors]) + 16:
            return self
        points, free = features.at(self.values), _in_likelihood(self.peak.target.parameters)
        centre = np.average(points, axis=0, weights=self.weights)
        root, whitener = self._whitening(points - centre, free)

        unbounded = _core.Expansion(old._replace(ranges=[], rise=None))
        misses = self.gradients - unbounded.evaluate(self.values)[:, 1:]
        misses = (misses / features.stretches(points))[:, free] @ root
        sizes = np.linalg.norm(misses, axis=1) + 1e-300
        weights = self.weights * np.minimum(1, 3 * np.median(sizes) / sizes)
        of_products = whitener[len(free) :]
        slopes = features.product_slopes(points)[:, free] @ of_products[:, len(features.scales) :].T
        slopes = root.T @ (slopes + of_products[:, free].T)
        slope, hessian = _fit_quadratic((points - centre) @ whitener.T, slopes, misses, weights)
        moving = np.r_[free, len(features.scales) : len(centre)]
        colour = np.linalg.inv(whitener[:, moving])
        rises, axes = np.linalg.eigh(colour.T @ old.hessian[moving][:, moving] @ colour + hessian)
        upwards = (axes * np.sqrt(np.maximum(rises, 0))).T @ whitener
        most_rise = (((points - centre) @ upwards.T) ** 2).sum(axis=1).max() / 2
        most_rise = min(most_rise, 1e-9 if cautious else np.inf)

        margins = (0 if cautious else _MARGIN) * np.ptp(points, axis=0)
        lows, highs = points.min(axis=0) - margins, points.max(axis=0) + margins
        expansion = old._replace(
            ranges=[(at, lows[at], highs[at]) for at in np.flatnonzero(lows < highs).tolist()],
            centre=centre,
            slope=old.slope + old.hessian @ (centre - old.centre) + slope @ whitener,
            hessian=old.hessian + whitener.T @ hessian @ whitener,
            rise=(upwards.T @ upwards, most_rise) if most_rise > 0 else None,
        )
        return replace(self, expansion=expansion)

    def _whitening(self, offsets: Floats, free: Integers) -> tuple[Floats, Floats]:
        """A root of the free variables' covariance, and the map that whitens them and the products.

        The normal approximation makes up for draws that are too few for so many variables.
        """
        features = self.peak.target.likelihood.features
        count, own = len(features.scales), offsets[:, free]
        stretches = features.stretches(features.at(self.peak.values))[0, free]
        normal = self.peak.covariance()[np.ix_(free, free)] * np.outer(stretches, stretches)
        covariance = (own.T * self.weights) @ own + len(free) * normal
        root = _root(covariance / (self.weights.sum() + len(free)))
        factors, products = offsets[:, features.factors], offsets[:, count:]
        linear = np.linalg.lstsq(factors, products)[0]
        rest = products - factors @ linear
        apart = np.linalg.inv(_root(rest.T @ rest / len(rest)))
        whitener = np.zeros((len(free) + len(apart), offsets.shape[1]))
        whitener[: len(free), free] = np.linalg.inv(root)
        whitener[len(free) :, count:] = apart
        whitener[len(free) :, features.factors] = -apart @ linear.T
        return root, whitener


def _root(covariance: Floats) -> Floats:
    variances = np.diag(covariance)
    return np.linalg.cholesky(covariance + np.diag(np.where(variances > 0, 1e-10 * variances, 1)))


def _fit_quadratic(
    points: Floats, product_slopes: Floats, gradients: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The slope and Hessian, in whitened features, that best give these gradients in the variables.

    Conjugate gradients solve for both at once, as one symmetric matrix with the constant as a last
    feature. A ridge leaves at zero whatever the points do not show.
    """
    count, design = gradients.shape[1], np.column_stack([points, np.ones(len(points))])
    ridge = np.full((design.shape[1],) * 2, 1 + count**2 / (16 * weights.sum()))
    ridge[-1, :count] = ridge[:count, -1] = 0

    def predicted(matrix: Floats) -> Floats:
        slopes = design @ matrix
        return slopes[:, :count] + (product_slopes @ slopes[:, count:-1, None])[..., 0]

    def pulled(errors: Floats) -> Floats:
        errors = errors * weights[:, None]
        by_product = (errors[:, None] @ product_slopes)[:, 0]
        half = design.T @ np.column_stack([errors, by_product, np.zeros(len(errors))])
        return (half + half.T) / 2

    matrix, residual = np.zeros_like(ridge), pulled(gradients)
    direction, size = residual, np.vdot(residual, residual)
    enough = 1e-6 * size
    for _ in range(_MOST_ITERATIONS):
        if not size > enough:
            break
        response = pulled(predicted(direction)) + ridge * direction
        length = size / np.vdot(direction, response)
        matrix, residual = matrix + length * direction, residual - length * response
        size, before = np.vdot(residual, residual), size
        direction = residual + size / before * direction
    return matrix[-1, :-1], matrix[:-1, :-1]
