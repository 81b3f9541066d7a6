"""Starting values, which decide which optimum EM reaches."""

import math
from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Flags, Floats, Integers
from phenomolt.findings import DataError
from phenomolt.hsmm.decoding.outputs import stays_on
from phenomolt.hsmm.engine import Engine, ImpossibleRecord, Path
from phenomolt.hsmm.families.sojourns import Sojourn
from phenomolt.hsmm.fitting import features
from phenomolt.hsmm.fitting.settings import UNUSED, Plan
from phenomolt.parallel import map_threads

MOST_BOUNDARIES = 1250
MOST_KNOTS = 1000
# Longer data are explored on a sample of stretches that holds this many steps, or a twentieth.
PILOT_STEPS = 6000
# Log-likelihoods closer than this are taken for the same optimum.
SAME_OPTIMUM = 0.5


def find_start(plan: Plan) -> tuple[Plan, Floats]:
    """The best coordinates to run EM from, and the plan, which gains its knots if it needs any."""
    settings = plan.settings
    if any(sojourn and sojourn.knots == 1 for sojourn in plan.structure.sojourns):
        return _start_nonparametric(plan)
    if settings.model is not None:
        return plan, _start_from_model(plan)
    if settings.init == "paper":
        return plan, _start_as_in_paper(plan)
    if plan.structure.states == 1:
        return plan, plan.fit_labels(np.zeros(plan.evidence.sequences.size, dtype=np.uint8))
    if plan.is_sequential:
        return plan, _race(plan, [plan.fit_labels(labels) for labels in _season_labels(plan)])[0]
    sequences, size = plan.evidence.sequences, max(PILOT_STEPS, plan.evidence.sequences.size // 20)
    while 2 * size < sequences.size and plan.can_begin_anywhere:
        pilot = plan.on(sequences.stretches(size))
        start = _explore(pilot)
        path, _ = pilot.engine.best_path(start)
        if (
            np.bincount(path[1:][path[1:] != path[:-1]], minlength=plan.structure.states).min()
            >= 15
        ):
            start[: plan.structure.states] = plan.base[: plan.structure.states]
            return plan, start
        size *= 4
    return plan, _explore(plan)


def _race(plan: Plan, starts: list[Floats], keep: int = 1, first_passes: int = 6) -> list[Floats]:
    """Give each start a few steps of EM, and the leaders some more. The best come first."""

    def run(start: Floats) -> tuple[float, Floats] | ImpossibleRecord:
        try:
            reached, history, _ = plan.refine(start, 0.02, passes)
        except ImpossibleRecord as error:
            return error
        return history[-1], reached

    for passes, survivors in ((first_passes, max(keep, 3 + len(starts) // 8)), (40, keep)):  # noqa: B007
        if len(starts) == 1:
            break
        outcomes = map_threads(run, starts, plan.settings.workers)
        ranked = sorted((o for o in outcomes if isinstance(o, tuple)), key=lambda o: -o[0])
        if not ranked:
            assert isinstance(outcomes[0], ImpossibleRecord)
            raise outcomes[0]
        starts, last = [], math.inf
        for value, reached in ranked:
            if value < last - SAME_OPTIMUM and len(starts) < survivors:
                starts.append(reached)
                last = value
    return starts


def _start_from_model(plan: Plan) -> Floats:
    """The user's model. Only a sojourn that it lacks is guessed, from its own best path."""
    model = plan.settings.model
    assert model is not None
    if model.sojourn == plan.settings.family and model.min_stay == plan.shortest:
        pairs = zip(model.structure.sojourns, plan.structure.sojourns, strict=True)
        if all(given or not needed for given, needed in pairs):
            return plan.base
    path, _ = Engine(plan.evidence.sequences, model.structure).best_path(model.coordinates)
    return _with_stays_of(plan, path, plan.base)


def _with_stays_of(plan: Plan, labels: Path, coordinates: Floats) -> Floats:
    start, structure = coordinates.copy(), plan.structure
    stays = slice(structure.transition_span.stop, structure.emission_span.start)
    start[stays] = plan.fit_labels(labels)[stays]
    return start


def _start_as_in_paper(plan: Plan) -> Floats:
    """London et al. (2016) start all states alike, with equal stays.

    Alike states leave the first E-step to the stays, so their common values do not matter.
    """
    if not plan.is_sequential:
        raise DataError("init='paper' needs transitions='sequential'.")
    return _with_stays_of(plan, _equal_split(plan), plan.base)


def _start_nonparametric(plan: Plan) -> tuple[Plan, Floats]:
    """Fit a smooth sojourn first, and lay knots over the stays that it finds."""
    smooth = plan.with_sojourns([Sojourn("negative_binomial", length) for length in plan.shortest])
    reached, *_ = smooth.refine(find_start(smooth)[1], 0.02, 40)
    path, _ = smooth.engine.best_path(reached)
    beginnings = np.union1d(
        np.flatnonzero(path[1:] != path[:-1]) + 1, plan.evidence.sequences.bounds
    )
    lengths, spacing, sojourns = np.diff(beginnings), plan.settings.smoothing, []
    for state, shortest in enumerate(plan.shortest):
        excess = np.append(lengths[path[beginnings[:-1]] == state] - shortest, 1).clip(0)
        knots = math.ceil(1.2 * excess.max() / spacing) + 2
        if knots > MOST_KNOTS and plan.structure.sojourns[state]:
            raise DataError(
                f"Stays in state {state + 1} last up to {excess.max() + shortest:,} steps, too "
                "long for a probability of each length. "
                f"Set `smoothing` to {math.ceil(excess.max() / 50)}."
            )
        decay = float(1 - 1 / (2 + excess.std()))
        sojourns.append(Sojourn("nonparametric", shortest, knots, spacing, decay))
    plan = plan.with_sojourns(sojourns)
    start = plan.fit_labels(path)
    start[plan.structure.emission_span] = reached[smooth.structure.emission_span]
    return plan, start


def _equal_split(plan: Plan) -> Path:
    states = plan.structure.states
    splits = [np.arange(length) * states // length for length in plan.evidence.sequences.lengths]
    return np.concatenate(splits).astype(np.uint8)


def _season_labels(plan: Plan) -> Iterator[Path]:
    """Best splits of each animal, and of all of them laid over one another."""
    sequences, states = plan.evidence.sequences, plan.structure.states
    splits = [split and split[states - 1] for split in best_splits(plan)]
    labels = [
        split and np.repeat(np.arange(states, dtype=np.uint8), np.diff(split)) for split in splits
    ]
    together, own = labels[-1], labels[: sequences.count]
    unused = [np.full(length, UNUSED, dtype=np.uint8) for length in sequences.lengths]
    if together is not None:
        yield np.concatenate([together[:length] for length in sequences.lengths])
    if sequences.count > 1:
        yield np.concatenate([unused[i] if split is None else split for i, split in enumerate(own)])
        # A long record has probably seen every season, so it can speak for all.
        for animal in np.argsort(-sequences.lengths, kind="stable")[: 2 * plan.settings.starts]:
            if own[animal] is not None:
                yield np.concatenate([*unused[:animal], own[animal], *unused[animal + 1 :]])
    exact = all(
        c.kind in ("bernoulli", "poisson", "normal", "categorical") for c in sequences.channels
    )
    if sequences.count > 1 or together is None or plan.settings.fixed or not exact:
        yield _equal_split(plan)


def best_splits(plan: Plan) -> list[list[list[int] | None] | None]:
    """By animal and then by number of seasons. With several animals, their overlay comes last."""
    evidence, sequences = plan.evidence, plan.evidence.sequences
    shortest = tuple(plan.shortest)
    if len(set(shortest)) == 1:
        shortest = shortest[:1] * evidence.most_states
    if shortest in evidence.splits:
        return evidence.splits[shortest]
    terms, known = features.segment_terms(evidence), sequences.known
    conflicts = np.array(
        [(known >= 0) & (known != state) for state in range(len(shortest))], dtype=float
    )

    def split(spans: list[tuple[int, int]], most_boundaries: int) -> list[list[int] | None]:
        length = max(end - first for first, end in spans)
        steps = np.append(np.arange(0, length, math.ceil(length / most_boundaries)), length)

        def running(by_step: Floats) -> Floats:
            overlay = np.zeros((len(by_step), length + 1))
            for first, end in spans:
                overlay[:, 1 : 1 + end - first] += by_step[:, first:end]
            return overlay.cumsum(axis=1)[:, steps]

        seasons = list(zip(shortest, running(conflicts).tolist(), strict=True))
        return _core.best_splits([running(term) for term in terms], steps.tolist(), seasons)

    spans = list(zip(sequences.bounds[:-1].tolist(), sequences.bounds[1:].tolist(), strict=True))
    coarse = max(int(MOST_BOUNDARIES / math.sqrt(len(spans))), 10 * len(shortest))
    found = map_threads(lambda span: split([span], coarse), spans, plan.settings.workers)
    evidence.splits[shortest] = [*found, split(spans, MOST_BOUNDARIES)] if len(spans) > 1 else found
    return evidence.splits[shortest]


def _cluster_labels(plan: Plan, random: np.random.Generator) -> Iterator[Integers]:
    """Clusters of the channels, smoothed over windows that suit short and long stays."""
    sequences, states = plan.evidence.sequences, plan.structure.states
    levels, spreads = features.cluster_features(plan.evidence)
    both = np.hstack([levels, spreads])
    windows = [1, *(w for w in (5, 21, 101, 501) if 4 * states * w <= sequences.lengths.max())]
    views = {window: features.smoothed(both, window, sequences.bounds) for window in windows}
    for view in views.values():
        yield features.k_means(view[:, : levels.shape[1]], states, random)
    middle = views[windows[min(1, len(windows) - 1)]]
    yield features.k_means(middle, states, random)
    for column in (middle[:, 0], middle[:, levels.shape[1] :].sum(axis=1)):
        yield np.searchsorted(np.sort(column)[np.arange(1, states) * len(column) // states], column)
    for index in range(plan.settings.starts * max(1, states - 2)):
        view = views[windows[index % min(3, len(windows))]]
        yield features.k_means(view * random.exponential(size=both.shape[1]), states, random)


def _best_numbering(plan: Plan, labels: Path) -> Floats:
    """Clusters have no order, but masks, fixed values and known states give the states one."""
    if plan.is_symmetric:
        return plan.fit_labels(labels)
    states, known = plan.structure.states, plan.evidence.sequences.known

    def trial(order: tuple[int, ...]) -> tuple[float, tuple[int, ...], Floats]:
        renamed = np.array(order, dtype=np.uint8)[labels]
        start = plan.fit_labels(renamed)
        if (value := _score(plan, start)) == -math.inf:
            start = plan.fit_labels(np.where(known >= 0, known, renamed).astype(np.uint8))
        return value, order, start

    if states <= 4:
        return max(map(trial, permutations(range(states))), key=lambda outcome: outcome[0])[2]
    best = trial(tuple(range(states)))
    for a, b in [*combinations(range(states), 2)] * 2:
        swapped = trial(tuple(b if state == a else a if state == b else state for state in best[1]))
        best = swapped if swapped[0] > best[0] else best
    return best[2]


def _explore(plan: Plan) -> Floats:
    """Clusters start plain Markov chains, which forgive noise. Their paths start the model."""
    random = np.random.default_rng(plan.settings.seed or 0)
    states, known = plan.structure.states, plan.evidence.sequences.known
    is_markov = plan.settings.family == "geometric" and max(plan.shortest) == 1
    markov = plan if is_markov else plan.with_sojourns([Sojourn("geometric")] * states)
    clusters = [labels.astype(np.uint8) for labels in _cluster_labels(plan, random)]
    starts = map_threads(
        lambda labels: _best_numbering(markov, labels), clusters, plan.settings.workers
    )
    if len(np.unique(known[known >= 0])) > 1:
        starts.append(markov.fit_labels(np.where(known >= 0, known, UNUSED).astype(np.uint8)))
    leaders = _race(markov, starts, keep=1 if is_markov else 2)
    if is_markov:
        return _merge_and_split(plan, leaders[0], random)
    labelings = [markov.engine.best_path(leader)[0] for leader in leaders]
    labelings += [markov.engine.sample_paths(leader, 1, random)[0] for leader in leaders]
    if plan.evidence.sequences.count == 1 and plan.moves.matrix.diagonal(1).all():
        labelings += _season_labels(plan)
    return _merge_and_split(
        plan, _race(plan, [plan.fit_labels(labels) for labels in labelings])[0], random
    )


def _merge_and_split(plan: Plan, best: Floats, random: np.random.Generator) -> Floats:
    """Leave an optimum at which two states share one behavior while another covers two.

    This follows Ueda et al. (2000): merge a pair that is alike, and split some other state.
    """
    states, steps = plan.structure.states, plan.evidence.observed_steps
    for _ in range(states if states > 2 and plan.settings.starts else 0):
        value, (path, _) = _score(plan, best), plan.engine.best_path(best)
        merges = {
            (a, b): np.where(path == b, np.uint8(a), path)
            for a, b in combinations(range(states), 2)
        }
        losses = {pair: value - _score(plan, plan.merged(best, path, *pair)) for pair in merges}
        alike = [
            pair
            for pair in sorted(losses, key=losses.__getitem__)[:2]
            if losses[pair] < 50 + steps / 20
        ]
        if not alike:
            break
        halves = list(_halves(plan, path, random))
        trials = [
            np.where(half, np.uint8(b), merges[a, b])
            for a, b in alike[: 1 + (states > 3)]
            for state, half in halves
            if state != b
        ]
        starts = map_threads(
            lambda labels: _best_numbering(plan, labels), trials, plan.settings.workers
        )
        rival = _race(plan, starts, first_passes=3)[0] if starts else best
        if _score(plan, rival) < value + 1:
            break
        best = rival
    return best


def _score(plan: Plan, coordinates: Floats) -> float:
    try:
        return float(plan.engine.log_likelihoods(coordinates).sum())
    except ImpossibleRecord:
        return -math.inf


def _halves(plan: Plan, path: Path, random: np.random.Generator) -> Iterator[tuple[int, Flags]]:
    """Ways to take steps from each state: by the stay that they are in, or by their neighbors."""
    bounds = plan.evidence.sequences.bounds
    values = np.nan_to_num(np.hstack(features.cluster_features(plan.evidence)))
    *_, firsts, ends = stays_on(path, bounds)
    lengths = ends - firsts
    by_stay = np.column_stack(
        [np.add.reduceat(values, firsts) / lengths[:, None], np.log(lengths) / 2]
    )
    for view in (np.repeat(by_stay, lengths, axis=0), features.smoothed(values, 5, bounds)):
        for state in np.flatnonzero(np.bincount(path) > 5):
            half = path == state
            half[half] = features.k_means(view[half], 2, random) == 1
            yield int(state), half
