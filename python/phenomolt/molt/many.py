"""One model, fitted to each group of a table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

from phenomolt._core import __version__
from phenomolt.arguments import require_choice, require_whole
from phenomolt.files import PathLike
from phenomolt.findings import DataError
from phenomolt.folders import OutputFolder, output_folder
from phenomolt.molt.many_results import MoltFits
from phenomolt.molt.many_store import Folder, GroupFit
from phenomolt.molt.model import FIT_ARGUMENTS, MoltModel, require_known
from phenomolt.molt.settings import MoltSettings
from phenomolt.parallel import available_cores, run_jobs, seed_for
from phenomolt.records import Loaded, RecordOptions, clean, load
from phenomolt.records.groups import Group, Key, fingerprint, split
from phenomolt.tables import Source

_TOO_FEW = "Too few records"


@dataclass(frozen=True)
class _Plan:
    """What every group's fit has in common."""

    settings: MoltSettings
    fitting: Mapping[str, Any]
    seed: int
    min_records: int
    min_active: int
    version: str = __version__


@dataclass(frozen=True, eq=False)
class _Job:
    key: Key
    loaded: Loaded
    plan: _Plan
    threads: int
    fingerprint: str


def fit_many(
    source: Source,
    /,
    by: str | Sequence[str],
    *,
    executor: Any = None,
    out: PathLike | OutputFolder | None = None,
    min_records: int = 10,
    min_active: int = 3,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool = True,
    **arguments: Any,
) -> MoltFits:
    """Fit each group of a table on its own. The other arguments are those of `fit`.

    `masses` may map each value of the first `by` column to its own masses, with "*" for the rest.

    A group that has fewer than `min_records` usable records or `min_active` molting ones, or that
    cannot be fitted, is listed in `failures`. Groups run on `threads`, or on an `executor`: a
    `concurrent.futures.Executor` or a Dask client. With `out`, each fit is saved in that folder as
    it finishes, and a later call fits only the groups whose records or settings have changed.
    """
    names = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    if not names or not all(isinstance(name, str) for name in names):
        raise DataError("`by` must name one or more columns.")
    fitting = {name: arguments.pop(name) for name in FIT_ARGUMENTS if name in arguments}
    require_choice("method", fitting.get("method", "bayes"), ("bayes", "ml"))
    settings = MoltSettings.take_from(arguments)
    require_known(arguments)
    if threads is not None:
        require_whole("threads", threads, 1)
    plan = _Plan(
        settings,
        fitting,
        require_whole("seed", seed or 0, 0),
        require_whole("min_records", min_records, 0),
        require_whole("min_active", min_active, 0),
    )
    with nullcontext() if out is None else output_folder(out) as opened:
        folder = Folder(opened, names) if opened else None
        return _fit_groups(source, names, plan, arguments, folder, executor, threads, progress)


def _fit_groups(
    source: Source,
    names: list[str],
    plan: _Plan,
    arguments: dict[str, Any],
    folder: Folder | None,
    executor: Any,
    threads: int | None,
    progress: bool,
) -> MoltFits:
    settings = plan.settings
    masses = arguments["masses"] if isinstance(arguments.get("masses"), Mapping) else None
    options = RecordOptions(**(arguments | {"masses": "equal"} if masses else arguments))
    loaded = load(source, options, settings.columns, names)
    grouping = split(loaded, names, masses)
    # Workers need neither the keys nor the filter, which has been applied and may not pickle.
    loaded = replace(
        loaded,
        named={name: loaded.named[name] for name in settings.columns if name in loaded.named},
        options=RecordOptions.from_json(loaded.options.to_json()),
    )
    failures = {group.key: group.failure for group in grouping.groups if group.failure}
    groups = [group for group in grouping.groups if not group.failure]
    fits = {} if folder is None else _reusable(groups, loaded, plan, folder)
    reused = len(fits)

    # The largest go first, so that none is left running alone at the end.
    due = sorted((g for g in groups if g.key not in fits), key=lambda g: -len(g.positions))
    threads_each = 1 if executor else max(1, (threads or available_cores()) // max(1, len(due)))
    jobs = _jobs(due, loaded, plan, threads_each, is_saved=folder is not None)
    outcomes = run_jobs(
        _fit_group, jobs, total=len(due), executor=executor, threads=threads, progress=progress
    )
    with closing(outcomes):
        for done in outcomes:
            key = done.job.key
            if done.result is None:
                failures[key] = str(done.failure)
            else:
                fits[key] = done.result
                if folder is not None:
                    folder.write(key, done.result, done.job.fingerprint, done.job.loaded.rows)
    if not fits:
        _raise_unless_all_small(failures, groups)
    elif folder is not None:
        folder.keep(fits)

    sizes = {group.key: len(group.positions) for group in grouping.groups}
    return MoltFits(
        grouping.schema,
        {key: fits[key] for key in sizes if key in fits},
        [(key, size, failures[key]) for key, size in sizes.items() if key in failures],
        grouping.findings,
        rows_read=len(loaded),
        reused=reused,
    )


def _fit_group(job: _Job) -> GroupFit:
    plan = job.plan
    if plan.version != __version__:
        raise DataError(f"A worker has phenomolt {__version__}, but the run needs {plan.version}.")
    if len(job.loaded) < plan.min_records:
        raise DataError(f"{_TOO_FEW}: {len(job.loaded)}, and `min_records` is {plan.min_records}.")
    records = clean(
        job.loaded, plan.settings.columns, plan.settings.keeps_unscored, plan.settings.label_columns
    )
    active = records.state_counts()["active"]
    if len(records) < plan.min_records:
        raise DataError(
            f"{_TOO_FEW}: {len(records)} usable, and `min_records` is {plan.min_records}."
        )
    if active < plan.min_active:
        raise DataError(
            f"{_TOO_FEW} in active molt: {active} of {len(records):,}, and `min_active` is "
            f"{plan.min_active}."
        )
    model = MoltModel.from_records(records, plan.settings)
    seed = seed_for(plan.seed, *job.key)
    return GroupFit.of(model.fit(**plan.fitting, seed=seed, progress=False, threads=job.threads))


def _jobs(
    groups: Sequence[Group], loaded: Loaded, plan: _Plan, threads: int, is_saved: bool
) -> Iterator[_Job]:
    for group in groups:
        part = group.take(loaded)
        yield _Job(
            group.key, part, plan, threads, fingerprint(part, asdict(plan)) if is_saved else ""
        )


def _reusable(
    groups: Sequence[Group], loaded: Loaded, plan: _Plan, folder: Folder
) -> dict[Key, GroupFit]:
    fits = {}
    for group in groups:
        if any(path.exists() for path in folder.paths(group.key)):
            part = group.take(loaded)
            if fit := folder.read(group.key, fingerprint(part, asdict(plan)), part.rows):
                fits[group.key] = fit
    return fits


def _raise_unless_all_small(failures: Mapping[Key, str], groups: Sequence[Group]) -> None:
    """When no group can be fitted, the likely cause is a wrong argument."""
    faults = [(key, reason) for key, reason in failures.items() if not reason.startswith(_TOO_FEW)]
    tried = {group.key for group in groups}
    if faults := [fault for fault in faults if fault[0] in tried or not tried]:
        key, reason = min(faults, key=str)
        raise DataError(f"No group could be fitted. For {', '.join(map(str, key))}: {reason}")
