"""Channels as plain numbers in which states differ, for finding starting values."""

from collections.abc import Iterator

import numpy as np

from phenomolt.arrays import Floats, Integers
from phenomolt.hsmm.engine import typical
from phenomolt.hsmm.families.channels import Channel
from phenomolt.hsmm.fitting.guards import Guard, smallest_variance
from phenomolt.hsmm.fitting.settings import Evidence
from phenomolt.hsmm.links import logit

_MOST_INDICATORS = 12


def _indicators(channel: Channel, values: Floats) -> Floats:
    """A column for each of the commonest categories."""
    counts = np.bincount(
        values[~np.isnan(values)].astype(int), minlength=max(len(channel.levels), 2)
    )
    return np.where(np.isnan(values), np.nan, values == np.argsort(-counts)[:_MOST_INDICATORS])


def _roughly_normal(channel: Channel, values: Floats) -> Floats:
    match channel.kind:
        case "poisson" | "negative_binomial":
            return np.sqrt(values)
        case "gamma":
            return np.log(values)
        case "beta":
            return logit(values.clip(0.005, 0.995))
        case "von_mises":
            return np.hstack([np.cos(values), np.sin(values)])
        case "bernoulli":
            return values
        case "categorical":
            return _indicators(channel, values)
    return values


def _informative(evidence: Evidence) -> Iterator[tuple[Channel, Floats, Guard]]:
    sequences = evidence.sequences
    for channel, values, guard in zip(
        sequences.channels, sequences.values, evidence.guards, strict=True
    ):
        if len(guard.missing) + len(guard.constant) < len(channel.columns):
            yield channel, values, guard


def _trimmed(column: Floats, share: float) -> Floats:
    present = np.sort(column[~np.isnan(column)])
    cut = int(share * len(present))
    return (
        column.clip(present[cut], present[-1 - cut])
        if len(present) and present[cut] < present[-1 - cut]
        else column
    )


def segment_terms(evidence: Evidence) -> list[Floats]:
    """For each term of `_core.best_splits`, its features as (feature, step)."""
    terms = []
    for channel, values, guard in _informative(evidence):
        if channel.kind in ("bernoulli", "categorical", "poisson"):
            counts = values if channel.kind == "poisson" else _indicators(channel, values)
            terms += [np.array([~np.isnan(column), np.nan_to_num(column)]) for column in counts.T]
            continue
        columns = list(_roughly_normal(channel, values).T)
        if channel.kind == "normal":
            idle = guard.missing + guard.constant
            pairs = [
                (c, sd)
                for c, sd, name in zip(columns, guard.smallest_sds, channel.columns, strict=True)
                if name not in idle
            ]
        else:
            pairs = [
                (_trimmed(column, 0.02), np.sqrt(smallest_variance(column))) for column in columns
            ]
        # The clip keeps a wild value from costing the running sums their precision.
        scaled = [((column - typical(column)) / sd).clip(-1e5, 1e5) for column, sd in pairs]
        for first in range(0, len(scaled), 2):
            group = np.array(scaled[first : first + 2])
            present = ~np.isnan(group).any(axis=0)
            group = np.where(present, group, 0)
            products = [
                group[i] * group[j] for i in range(len(group)) for j in range(i, len(group))
            ]
            terms.append(np.array([present, *group, *products]))
    return terms


def cluster_features(evidence: Evidence) -> tuple[Floats, Floats]:
    """Standardised (step, feature) arrays for levels and for spreads, with NaN where missing."""
    levels, spreads = [], []
    for channel, values, _ in _informative(evidence):
        for column in _roughly_normal(channel, values).T:
            column = _trimmed(column, 0.005)
            levels.append(column)
            if channel.kind not in ("bernoulli", "categorical", "poisson"):
                spreads.append(np.sqrt(abs(column - typical(column))))

    def standardised(columns: list[Floats]) -> Floats:
        varied = [c for c in columns if np.nansum(abs(c - typical(c))) > 0]
        scaled = [(column - np.nanmean(column)) / np.nanstd(column) for column in varied]
        return np.column_stack(scaled or [np.zeros(evidence.sequences.size)])

    return standardised(levels), standardised(spreads)


def smoothed(features: Floats, window: int, bounds: Integers) -> Floats:
    """Moving means within each animal, and 0 where a whole window is missing."""
    steps, lengths = np.arange(len(features)), np.diff(bounds)
    first = np.maximum(steps - window // 2, np.repeat(bounds[:-1], lengths))
    end = np.minimum(steps + window // 2 + 1, np.repeat(bounds[1:], lengths))

    def sums(values: Floats) -> Floats:
        running = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
        return running.take(end, axis=0) - running.take(first, axis=0)

    return sums(np.nan_to_num(features)) / np.maximum(sums(1.0 - np.isnan(features)), 1)


def k_means(points: Floats, count: int, random: np.random.Generator) -> Integers:
    """Labels from greedy k-means++ (Arthur & Vassilvitskii 2007) on a sample of the points."""
    sample = points[:: 1 + len(points) // 1500]

    def distances(rows: Floats, centres: Floats) -> Floats:
        """Squared, as (centre, row), and less each row's own squared length."""
        return (centres**2).sum(axis=1, keepdims=True) - 2 * np.einsum("cf,rf->cr", centres, rows)

    own = (sample**2).sum(axis=1)
    centres = sample[random.integers(len(sample), size=1)]
    nearest = (distances(sample, centres)[0] + own).clip(1e-12)
    for _ in range(count - 1):
        trials = sample[random.choice(len(sample), 4, p=nearest / nearest.sum())]
        outcomes = np.minimum(nearest, (distances(sample, trials) + own).clip(1e-12))
        best = outcomes.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, trials[best]]), outcomes[best]
    for _ in range(6):
        members = distances(sample, centres).argmin(axis=0) == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(
            sizes > 0,
            np.einsum("cr,rf->cf", members.astype(float), sample) / sizes.clip(1),
            centres,
        )
    return distances(points, centres).argmin(axis=0)
