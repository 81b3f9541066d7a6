"""Channels as plain numbers in which states differ, for finding starting values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Floats, Integers
from phenomolt.hsmm.families.channels import Channel
from phenomolt.hsmm.fitting.observations import ChannelLimits, Observations

_MOST_INDICATORS = 12


class _Feature(NamedTuple):
    """Counts, or one or two normal columns in units of their smallest sd."""

    values: Floats
    paired: Floats | None = None
    is_count: bool = False


def _indicators(channel: Channel, values: Floats) -> Floats:
    """A column for each of the commonest categories."""
    counts = np.bincount(
        values[~np.isnan(values)].astype(int), minlength=max(len(channel.levels), 2)
    )
    return np.where(np.isnan(values), np.nan, values == np.argsort(-counts)[:_MOST_INDICATORS])


def _roughly_normal(channel: Channel, values: Floats) -> Floats:
    support = channel.family.support
    return _indicators(channel, values) if support.is_label else support.roughly_normal(values)


def _informative(observations: Observations) -> Iterator[tuple[Channel, Floats, ChannelLimits]]:
    channels, values = observations.sequences.channels, observations.sequences.values
    for channel, own, limits in zip(channels, values, observations.limits, strict=True):
        if len(limits.idle) < len(channel.columns):
            yield channel, own, limits


def _trimmed(column: Floats, share: float) -> Floats:
    present = np.sort(column[~np.isnan(column)])
    cut = int(share * len(present))
    is_spread = len(present) and present[cut] < present[-1 - cut]
    return column.clip(present[cut], present[-1 - cut]) if is_spread else column


def _centred(column: Floats) -> Floats:
    return column - _core.rough_median(column)


def segmentation(observations: Observations) -> _core.Segmentation:
    """What finds the best splits of these records into seasons."""
    features = []
    for channel, values, limits in _informative(observations):
        split_on = channel.family.split_on
        if split_on in ("counts", "indicators"):
            counts = values if split_on == "counts" else _indicators(channel, values)
            features += [_Feature(column, is_count=True) for column in counts.T]
            continue
        if split_on == "values":
            named = zip(channel.columns, values.T, limits.smallest_sds, strict=True)
            scaled = [
                _centred(column) / sd for name, column, sd in named if name not in limits.idle
            ]
        else:
            scaled = [
                _centred(_trimmed(column, 0.02)) / np.sqrt(_core.smallest_variance(column))
                for column in _roughly_normal(channel, values).T
            ]
        for first in range(0, len(scaled), 2):
            # The clip keeps a wild value from costing the running sums their precision.
            features.append(_Feature(*np.clip(scaled[first : first + 2], -1e5, 1e5)))
    return _core.Segmentation(features, observations.sequences.known)


def cluster_features(observations: Observations) -> tuple[Floats, Floats]:
    """Standardised (step, feature) arrays for levels and for spreads, with NaN where missing."""
    levels, spreads = [], []
    for channel, values, _ in _informative(observations):
        for column in _roughly_normal(channel, values).T:
            levels.append(_trimmed(column, 0.005))
            # The level of a count or an indicator settles its spread.
            if channel.family.split_on not in ("counts", "indicators"):
                spreads.append(np.sqrt(abs(_centred(levels[-1]))))

    def standardised(columns: list[Floats]) -> Floats:
        varied = [column for column in columns if np.nansum(abs(_centred(column))) > 0]
        scaled = [(column - np.nanmean(column)) / np.nanstd(column) for column in varied]
        return np.column_stack(scaled or [np.zeros(observations.sequences.size)])

    return standardised(levels), standardised(spreads)


def smoothed(features: Floats, window: int, bounds: Integers) -> Floats:
    """Moving means within each animal, and 0 where a whole window is missing."""
    return np.column_stack([_core.moving_means(own, window, bounds.tolist()) for own in features.T])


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
