"""Splits a table into groups, and fits each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import polars as pl

from phenomolt.arguments import require_whole
from phenomolt.declarations import select, takes
from phenomolt.findings import DataError, TooFewRecords
from phenomolt.molt.api import FitOptions
from phenomolt.molt.density.model import build
from phenomolt.molt.fit import MoltFit
from phenomolt.molt.fitting.estimation import FittingOptions, estimate
from phenomolt.molt.many.fits import MoltFits
from phenomolt.molt.many.group import GroupFit
from phenomolt.molt.spec.specification import Specification
from phenomolt.parallel import seed_for
from phenomolt.records import Loaded, RecordOptions, clean, load
from phenomolt.records.groups import Grouping, split
from phenomolt.results import many
from phenomolt.results.many import Batch, Key, Run, RunOptions
from phenomolt.tables import Source

Masses = str | Sequence[float]


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupOptions:
    """Which groups are fitted.

    Args:
        by: The columns whose values make the groups. With calendar dates, "season" may be one.
        min_records: The fewest usable records that a group needs.
        min_active: The fewest molting records that a group needs.
    """

    by: Annotated[str | Sequence[str], "COLUMN"] = field(kw_only=False)
    min_records: int = 10
    min_active: int = 3

    def __post_init__(self) -> None:
        names = tuple(dict.fromkeys([self.by] if isinstance(self.by, str) else self.by or ()))
        if not names or not all(isinstance(name, str) for name in names):
            raise DataError("`by` must name one or more columns.")
        object.__setattr__(self, "by", names)
        require_whole("min_records", self.min_records, 0)
        require_whole("min_active", self.min_active, 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class ManyOptions(RunOptions, GroupOptions, FitOptions):
    """The arguments of `fit_many`.

    Args:
        masses: The feathers' masses, as for `fit`; or a mapping from each value of the first `by`
            column to its own, with "*" for the rest.
        seed: It is combined with each group's key, and is 0 by default.
    """

    masses: Masses | Mapping[Any, Masses | None] | None = None  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class _Job:
    loaded: Loaded
    specification: Specification
    fitting: FittingOptions
    grouping: GroupOptions


@takes(ManyOptions)
def fit_many(source: Source, options: ManyOptions, /) -> MoltFits:
    """Fit each group of a table on its own, in parallel.

    A group that is too small, or that cannot be fitted, is listed in the result's `failures`.

    Args:
        source: A CSV, Excel or Parquet file, several of them, or a Polars or pandas frame.
    """
    wanted, running = select(GroupOptions, options), select(RunOptions, options)
    specification, fitting = select(Specification, options), select(FittingOptions, options)
    with many.open_run(running) as folder:
        loaded, grouping = _read_groups(source, options, specification, wanted.by)
        groups = {group.key: group for group in grouping.groups if not group.failure}
        threads = many.threads_for_each(running, len(groups))

        def job(key: Key) -> _Job:
            seed = seed_for(fitting.seed or 0, *key)
            own = replace(fitting, seed=seed, progress=False, threads=threads)
            return _Job(groups[key].take(loaded), specification, own, wanted)

        batch = Batch(
            key_names=wanted.by,
            job=job,
            work=_fit_group,
            fingerprint=_fingerprint,
            pack=lambda job, fit: fit.with_rows(job.loaded.rows),
            unpack=lambda job, saved: GroupFit.at_rows(saved, job.loaded.rows),
        )
        # The largest go first, so that none is left running alone at the end.
        keys = sorted(groups, key=lambda key: -len(groups[key].positions))
        run = many.run_fits(batch, keys, folder, running)
    return _gather(run, grouping, len(loaded))


def _read_groups(
    source: Source, options: ManyOptions, specification: Specification, by: Sequence[str]
) -> tuple[Loaded, Grouping]:
    masses = options.masses if isinstance(options.masses, Mapping) else None
    reading = select(RecordOptions, options, masses="equal" if masses else options.masses)
    loaded = load(source, reading, specification.columns, by)
    # Workers need neither the keys nor the filter, which has been applied and may not pickle.
    lean = replace(
        loaded,
        named={name: loaded.named[name] for name in specification.columns if name in loaded.named},
        options=RecordOptions.from_json(loaded.options.to_json()),
    )
    return lean, split(loaded, by, masses)


def _fit_group(job: _Job) -> GroupFit:
    specification, least, least_active = (
        job.specification,
        job.grouping.min_records,
        job.grouping.min_active,
    )
    if len(job.loaded) < least:
        raise TooFewRecords(f"Too few records: {len(job.loaded)}, and `min_records` is {least}.")
    records = clean(
        job.loaded,
        specification.columns,
        specification.keeps_unscored,
        specification.label_columns,
        specification.optional_columns,
    )
    if len(records) < least:
        raise TooFewRecords(
            f"Too few records: {len(records)} usable, and `min_records` is {least}."
        )
    if (active := records.state_counts()["active"]) < least_active:
        raise TooFewRecords(
            f"Too few records in active molt: {active} of {len(records):,}, and `min_active` is "
            f"{least_active}."
        )
    return GroupFit.of(MoltFit(*estimate(build(records, specification), job.fitting)))


def _fingerprint(job: _Job) -> str:
    """Where in the file a group's rows lie is no part of it."""
    loaded, fitting = job.loaded, replace(job.fitting, threads=None)
    settings = [loaded.options.to_json(), job.specification, fitting, job.grouping]
    columns = [loaded.when, *loaded.columns.values(), *loaded.feathers, *loaded.named.values()]
    return many.fingerprint(settings, [*columns, *(pl.Series(x.mask) for x in loaded.exclusions)])


def _gather(run: Run[GroupFit], grouping: Grouping, rows_read: int) -> MoltFits:
    reasons = {group.key: group.failure for group in grouping.groups if group.failure}
    faults = {} if run.failures else dict(reasons)
    for key, done in run.failures.items():
        reasons[key] = str(done.failure)
        if not isinstance(done.error, TooFewRecords):
            faults[key] = reasons[key]
    if faults and not run.fits:
        # The likely cause is a wrong argument.
        key, reason = min(faults.items(), key=str)
        raise DataError(f"No group could be fitted. For {', '.join(map(str, key))}: {reason}")
    sizes = {group.key: len(group.positions) for group in grouping.groups}
    return MoltFits(
        grouping.schema,
        {key: run.fits[key] for key in sizes if key in run.fits},
        [(key, size, reasons[key]) for key, size in sizes.items() if key in reasons],
        grouping.findings,
        rows_read=rows_read,
        reused=run.reused,
    )
