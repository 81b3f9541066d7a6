"""Haul-out and dives on the grid. Each step stands for the time within half a step of it."""

import polars as pl

from phenomolt.findings import DataError, Finding
from phenomolt.telemetry.filtering import misdated
from phenomolt.telemetry.settings import Settings, require_rows
from phenomolt.telemetry.times import HOUR, INSTANT, SECOND, TIMESTAMP, microseconds, spell
from phenomolt.text import listing

_MOST_DIVES = 150
# A mean of exactly the threshold must not pass it through rounding.
_ROUNDING = 1e-9
# A message's start is sent to the minute, so it can miss the end of the one before by that or so.
_SEAM = 120 * SECOND


def dry_steps(readings: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, list[Finding]]:
    usable, findings = _usable(readings, "percent_dry", ["id", "time"])
    dry = pl.col("percent_dry")
    if usable.height and 0 < usable.select(dry.max()).item() <= 1 <= settings.dry_threshold:
        raise DataError(
            "No `percent_dry` is above 1, so the values look like shares. Multiply them by 100, "
            "or give `dry_threshold` on their scale, such as 0.333."
        )
    steps = usable.group_by("id", time=_step_of(INSTANT, settings)).agg(dry.mean())
    hauled_out = (dry > settings.dry_threshold + _ROUNDING).cast(pl.Int8).alias("hauled_out")
    return steps.select("id", "time", hauled_out, dry).sort("id", "time"), findings


def dive_steps(counts: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, list[Finding]]:
    """An animal's dives are from its histograms, or else its plain counts, or else its log."""
    layouts = []
    for column in ("bin", "end"):
        own = pl.col(column).is_not_null() if column in counts else pl.lit(False)
        layouts.append(counts.filter(own))
        counts = counts.filter(~own).drop(column, strict=False)
    histograms, logs = layouts
    results: list[pl.DataFrame] = []
    findings, counted = [], pl.Series(dtype=pl.String)
    for table, to_steps in (
        (histograms, _histogram_steps),
        (counts, _histogram_steps),
        (logs, _log_steps),
    ):
        is_counted = pl.col("id").is_in(counted.implode()).fill_null(False)
        if (twice := table.filter(is_counted)["id"].unique().sort()).len():
            message = f"Only the histograms or counts are used for {listing(list(twice), 5)}."
            findings.append(Finding("dives_given_twice", message, severity="note"))
        if (table := table.filter(~is_counted)).height:
            steps, noted = to_steps(table, settings)
            results.append(steps)
            findings += noted
            counted = pl.concat([counted, table["id"].unique()])
    nothing = pl.DataFrame(schema={"id": pl.String, "time": TIMESTAMP, "dives": pl.Int64})
    return pl.concat(results or [nothing]).sort("id", "time"), findings


def _log_steps(log: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, list[Finding]]:
    """The dives that start in each step, over the share of it that the messages cover."""
    step = settings.step_length
    log, findings = _usable(
        log.with_columns(is_dive="dives"), "dives", ["id", "time", "end", "is_dive"]
    )
    start, end, time = pl.col("start"), pl.col("end"), pl.col("time")
    spans = log.select("id", start=INSTANT, end=end.dt.epoch("us")).sort("id", "start")
    stretch = (start > end.cum_max().shift() + _SEAM).fill_null(True).cum_sum().over("id")
    received = spans.group_by("id", stretch=stretch).agg(start.min(), end.max()).filter(start < end)
    require_rows(received.select(((end - start) // step).sum()).item(), settings)
    first = _step_of(start, settings).dt.epoch("us")
    touched = received.with_columns(time=pl.int_ranges(first, end + step // 2, step))
    edge = time - step // 2
    overlap = pl.min_horizontal(end, edge + step) - pl.max_horizontal(start, edge)
    covered = (
        touched.explode("time", empty_as_null=False)
        .group_by("id", time.cast(TIMESTAMP))
        .agg(length=overlap.sum())
        .filter(pl.col("length") >= settings.dive_coverage * step)
    )
    dives = log.filter(dives=1).unique(["id", "time"])
    counts = dives.group_by("id", time=_step_of(INSTANT, settings)).agg(seen=pl.len())
    steps = covered.join(counts, on=["id", "time"], how="left").fill_null(0)
    if partial := (steps["length"] < step).sum():
        message = (
            f"The log of dives covers {partial:,} of the {steps.height:,} steps with `dives` only "
            "in part, so their counts are scaled up to a whole step."
        )
        findings.append(Finding("dives_scaled", message, severity="note"))
    scaled = (pl.col("seen").cast(pl.Float64) * step / pl.col("length")).round().cast(pl.Int64)
    return steps.select("id", "time", dives=scaled), findings


def _histogram_steps(
    counts: pl.DataFrame, settings: Settings
) -> tuple[pl.DataFrame, list[Finding]]:
    binned = "bin" in counts
    usable, findings = _usable(counts, "dives", ["id", "time", *["bin"] * binned])
    dives = pl.col("dives")
    if binned:
        dives = dives.filter(pl.col("bin") > _deepest_shallow_bin(usable, settings))
    histograms = usable.group_by("id", "time").agg(dives.sum().cast(pl.Int64)).sort("id", "time")
    histograms = _with_periods(histograms, settings)

    period, step = pl.col("period"), settings.step_length
    middle = INSTANT + period // 2
    # Slots divide each step into parts of one period. A histogram fills the nearest slot.
    since_edge = middle - settings.offset_length + step // 2
    histograms = histograms.with_columns(
        slot=since_edge // period, misfit=(since_edge % period - period // 2).abs()
    )
    findings += _misalignment(histograms)
    distinct = histograms.sort("misfit", "time").unique(["id", "slot"], keep="first")
    limit = settings.max_dives or _MOST_DIVES * pl.max_horizontal(period / (6 * HOUR), 1)
    plausible = distinct.filter(pl.col("dives") <= limit)
    findings += _losses(histograms.height, distinct.height, plausible.height)
    steps = plausible.group_by("id", time=_step_of(middle, settings)).agg(
        pl.col("dives").sum(), complete=period.sum() == step
    )
    return steps.filter("complete").drop("complete"), findings


def _step_of(instant: pl.Expr, settings: Settings) -> pl.Expr:
    step, offset = settings.step_length, settings.offset_length
    return ((instant - offset + step // 2) // step * step + offset).cast(TIMESTAMP)


def _usable(table: pl.DataFrame, value: str, keys: list[str]) -> tuple[pl.DataFrame, list[Finding]]:
    """The rows that are complete and no repeat. Tags send each message several times."""
    filled = table.drop_nulls(value)
    usable = filled.drop_nulls(keys).group_by(keys).agg(pl.col(value).min())
    usable = usable.filter(~misdated(usable))
    if usable.height == filled.height:
        return usable, []
    message = (
        f"{filled.height - usable.height:,} values of the {value} table have no animal or time, "
        "are dated far from the rest, or repeat a time. Of repeats, the smallest is used."
    )
    return usable, [Finding("unused_readings", message, severity="note")]


def _deepest_shallow_bin(counts: pl.DataFrame, settings: Settings) -> float:
    bins = counts["bin"].unique().sort()
    if 0 < bins.len() <= settings.shallow_bins:
        raise DataError(f"`shallow_bins` leaves out all {bins.len()} bins of the dives table.")
    return bins[settings.shallow_bins - 1] if settings.shallow_bins and bins.len() else -1.0


def _with_periods(histograms: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    step = settings.step_length
    if settings.dive_period is not None:
        period = pl.lit(microseconds(settings.dive_period, "dive_period"), pl.Int64)
    else:
        # Lost messages only lengthen the spacing, and a rare short one is a restart of the tag.
        spacing = INSTANT.diff().drop_nulls()
        period = spacing.quantile(0.1, "higher").over("id").cast(pl.Int64).fill_null(step)
    histograms = histograms.with_columns(period=period)
    misfits = histograms.filter(step % pl.col("period") != 0)
    if misfits.height:
        raise DataError(
            f"The dive counts of {misfits['id'][0]!r} seem to cover {spell(misfits['period'][0])} "
            f"each, which does not divide a step of {spell(step)}. Choose a `step` that is a "
            "multiple of that, or give the time that they cover as `dive_period`."
        )
    return histograms


def _misalignment(histograms: pl.DataFrame) -> list[Finding]:
    misfits = histograms.filter(pl.col("misfit") > 0)["misfit"]
    if misfits.len() <= histograms.height / 20:
        return []
    message = (
        f"{misfits.len():,} of {histograms.height:,} dive histograms straddle two steps, by up to "
        f"{spell(misfits.sort()[-1])}. Each counts in the step that holds its middle."
    )
    return [Finding("dives_off_grid", message, "`offset` shifts the grid.", "note")]


def _losses(histograms: int, distinct: int, plausible: int) -> list[Finding]:
    findings = []
    if distinct < histograms:
        message = f"{histograms - distinct:,} dive histograms overlap another, and are left out."
        findings.append(Finding("overlapping_dives", message, severity="note"))
    if plausible < distinct:
        many = plausible < 0.9 * distinct
        findings.append(
            Finding(
                "too_many_dives",
                f"{distinct - plausible:,} of {distinct:,} dive histograms hold more than "
                "`max_dives`, and count as missing.",
                "Raise `max_dives` if this species dives so often." if many else "",
                "warning" if many else "note",
            )
        )
    return findings
