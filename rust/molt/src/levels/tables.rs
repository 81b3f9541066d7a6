//! The height of each kind of record against the days since an animal's own start.
//!
//! Animals with one mean duration share a table. A row runs through ascending starts for a record
//! on a given day, and is padded at both ends, so that any record's heights are one slice of it.

use phenomolt_numerics::vector;

use super::form::Form;
use super::shares::{LANES, positive};
use super::starts::DurationNodes;
use crate::timing::Variability;

/// Beyond this many residual SDs, a record is certainly on its own side of a threshold.
const REACH: f64 = 6.5;
const MOST_COLUMNS: f64 = 50_000.0;
/// A stage date that strays may be any day of the year.
const YEAR: f64 = 365.0;

/// The spacing of starts, and the ticks into which days are rounded.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub step: f64,
    pub phases: usize,
}

/// A day as whole steps and then ticks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Day {
    steps: i64,
    phase: usize,
}

impl Clock {
    pub fn new(step: f64) -> Self {
        let phases = step.max(1.0) as usize;
        Self { step, phases }
    }

    fn tick(self) -> f64 {
        self.step / self.phases as f64
    }

    pub fn read(self, day: f64) -> Day {
        let (ticks, phases) = ((day / self.tick()).round() as i64, self.phases as i64);
        Day {
            steps: ticks.div_euclid(phases),
            phase: ticks.rem_euclid(phases) as usize,
        }
    }
}

/// What a table depends on.
#[derive(Clone, Copy)]
pub(super) struct Pace<'a> {
    pub form: &'a Form<f64>,
    pub duration: f64,
    pub variability: Variability,
    pub nodes: &'a DurationNodes,
    pub clock: Clock,
    /// The kinds that have rows.
    pub kinds: &'a [usize],
    pub stage_dates: bool,
}

impl Pace<'_> {
    /// For each cohort in turn, each node's duration, which is log-normal, and the derivative of its log in the SD.
    fn durations(&self) -> Vec<(f64, f64)> {
        let spread = self.variability.duration_sd / self.duration;
        let nodes = || self.nodes.deviates.iter().zip(&self.nodes.shares);
        let mean: f64 = nodes().map(|(u, share)| share * (spread * u).exp()).sum();
        let centre: f64 = nodes()
            .map(|(u, share)| share * u * (spread * u).exp() / mean)
            .sum();
        let node = |u: &f64| {
            (
                self.duration * (spread * u).exp() / mean,
                (u - centre) / self.duration,
            )
        };
        let nodes: Vec<_> = self.nodes.deviates.iter().map(node).collect();
        nodes.repeat(self.form.cohorts.len())
    }
}

#[derive(Default)]
pub(super) struct Tables {
    /// By duration node, phase, kind and column. `adjoints` are with respect to their logs.
    pub values: Vec<f64>,
    pub adjoints: Vec<f64>,
    /// The columns that vary, the padding on each side of them, and the steps before the first.
    varying: usize,
    padding: usize,
    lead: i64,
    kind_count: usize,
    /// From one duration node's rows to the next's.
    pub node_stride: usize,
    durations: Vec<(f64, f64)>,
    /// By duration node, phase, threshold and varying column.
    deviates: Vec<f64>,
    passed: Vec<f64>,
    densities: Vec<f64>,
    /// By true level and varying column.
    levels: Vec<f64>,
    by_level: Vec<f64>,
}

impl Tables {
    fn width(&self) -> usize {
        self.varying + 2 * self.padding
    }

    /// Where a record's heights begin in the first node's rows, for starts from `first` on.
    #[inline(always)]
    pub fn offset(&self, row: usize, day: Day, first: i64) -> usize {
        let column = first - day.steps + self.lead + self.padding as i64;
        let column = column.clamp(0, (self.varying + self.padding) as i64) as usize;
        (day.phase * self.kind_count + row) * self.width() + column
    }

    /// For slices of up to `padding` starts. Says whether the table is small enough to make.
    #[inline(always)]
    pub fn evaluate(&mut self, pace: Pace, padding: usize, differentiates: bool) -> bool {
        let (clock, form, residual_sd) = (pace.clock, pace.form, pace.variability.residual_sd);
        self.durations = pace.durations();
        let slowest = form.cohorts[form.cohorts.len() - 1];
        let longest = self.durations[self.durations.len() - 1].0 * slowest.time(1.0);
        let margin = REACH * residual_sd / clock.step + 1.0;
        let lead = longest / clock.step + margin;
        if (lead + margin).is_nan() || lead + margin > MOST_COLUMNS {
            return false;
        }
        self.lead = lead.ceil() as i64;
        self.varying = (self.lead as usize + margin as usize + 2).next_multiple_of(LANES);
        (self.padding, self.kind_count) = (padding, pace.kinds.len());
        self.node_stride = clock.phases * self.kind_count * self.width();

        self.deviates.clear();
        for (node, &(duration, _)) in self.durations.iter().enumerate() {
            let cohort = form.cohorts[node / pace.nodes.shares.len()];
            for phase in 0..clock.phases {
                let elapsed = self.lead as f64 * clock.step + phase as f64 * clock.tick();
                for &threshold in &form.thresholds {
                    let (first, fall) = (
                        (elapsed - cohort.time(threshold) * duration) / residual_sd,
                        clock.step / residual_sd,
                    );
                    (self.deviates).extend(
                        (0..self.varying as i32).map(|column| first - fall * f64::from(column)),
                    );
                }
            }
        }
        self.passed.resize(self.deviates.len(), 0.0);
        self.densities.resize(self.deviates.len(), 0.0);
        vector::normal_cdf(&self.deviates, &mut self.passed, &mut self.densities);

        self.values
            .resize(self.durations.len() * self.node_stride, 0.0);
        for sheet in 0..self.durations.len() * clock.phases {
            self.fill_sheet(pace, sheet);
        }
        self.adjoints.clear();
        self.adjoints
            .resize(if differentiates { self.values.len() } else { 0 }, 0.0);
        true
    }

    /// The varying columns of one node and phase, in the arrays by threshold.
    fn sheet(&self, form: &Form<f64>, sheet: usize) -> std::ops::Range<usize> {
        let size = form.thresholds.len() * self.varying;
        sheet * size..(sheet + 1) * size
    }

    #[inline(always)]
    fn find_levels(&mut self, form: &Form<f64>, sheet: usize) {
        let passed = &self.passed[self.sheet(form, sheet)];
        let (first, last) = (
            &passed[..self.varying],
            &passed[passed.len() - self.varying..],
        );
        self.levels.clear();
        self.levels.extend(first.iter().map(|x| 1.0 - x));
        (self.levels).extend(
            passed
                .iter()
                .zip(&passed[self.varying..])
                .map(|(a, b)| positive(a - b)),
        );
        self.levels.extend(last);
    }

    #[inline(always)]
    fn fill_sheet(&mut self, pace: Pace, sheet: usize) {
        let (form, varying, padding, width) = (pace.form, self.varying, self.padding, self.width());
        self.find_levels(form, sheet);
        let densities = &self.densities[self.sheet(form, sheet)];
        let rows = self.values[sheet * self.kind_count * width..].chunks_mut(width);
        for (&kind, row) in pace.kinds.iter().zip(rows) {
            let (before, rest) = row.split_at_mut(padding);
            let (middle, after) = rest.split_at_mut(varying);
            if pace.stage_dates {
                let (threshold, floor) = stage_of(form, kind);
                middle.fill(floor / YEAR * f64::from(kind != form.kinds.caught));
                if kind == form.kinds.caught {
                    middle.fill(1.0 + floor);
                } else {
                    add_scaled(
                        middle,
                        &densities[threshold * varying..],
                        1.0 / pace.variability.residual_sd,
                    );
                }
            } else {
                middle.fill(form.heights[kind].floor);
                for &(level, height) in &form.heights[kind].above {
                    add_scaled(middle, &self.levels[level * varying..], height);
                }
            }
            before.fill(middle[0]);
            after.fill(middle[varying - 1]);
        }
    }

    /// Returns the derivatives with respect to the mean duration and the variability.
    #[inline(always)]
    pub fn differentiate(&mut self, pace: Pace, slopes: &mut Form<f64>) -> (f64, Variability) {
        let (form, varying, residual_sd) = (pace.form, self.varying, pace.variability.residual_sd);
        let (mut by_mean, mut by_variability) = (0.0, Variability::default());
        for sheet in 0..self.durations.len() * pace.clock.phases {
            self.differentiate_heights(pace, sheet, slopes);
            let (duration, log_slope) = self.durations[sheet / pace.clock.phases];
            let cohort = sheet / pace.clock.phases / pace.nodes.shares.len();
            let span = self.sheet(form, sheet);
            let (deviates, densities) = (&self.deviates[span.clone()], &self.densities[span]);
            for (k, &threshold) in form.thresholds.iter().enumerate() {
                let own = k * varying..(k + 1) * varying;
                let (deviates, densities) = (&deviates[own.clone()], &densities[own]);
                let (by_deviate, next) = self.by_level[k * varying..].split_at_mut(varying);
                if pace.stage_dates {
                    by_variability.residual_sd -=
                        vector::dot(by_deviate, densities) / residual_sd.powi(2);
                    for ((slope, z), density) in by_deviate.iter_mut().zip(deviates).zip(densities)
                    {
                        *slope *= -z * density / residual_sd;
                    }
                } else {
                    for ((slope, next), density) in by_deviate.iter_mut().zip(&*next).zip(densities)
                    {
                        *slope = (next - *slope) * density;
                    }
                }
                let by_day = -vector::sum(by_deviate) / residual_sd;
                by_variability.residual_sd -= vector::dot(by_deviate, deviates) / residual_sd;
                let (in_threshold, in_delay) = form.cohorts[cohort].slopes(threshold);
                slopes.thresholds[k] += by_day * duration * in_threshold;
                let by_log_duration = by_day * form.cohorts[cohort].time(threshold) * duration;
                slopes.cohorts[cohort].delay += by_day * duration * in_delay;
                by_variability.duration_sd += by_log_duration * log_slope;
                by_mean += by_log_duration * (1.0 - log_slope * pace.variability.duration_sd)
                    / pace.duration;
            }
        }
        (by_mean, by_variability)
    }

    /// Fills `by_level`, which with stage dates is by threshold.
    #[inline(always)]
    fn differentiate_heights(&mut self, pace: Pace, sheet: usize, slopes: &mut Form<f64>) {
        let (form, varying, padding, width) = (pace.form, self.varying, self.padding, self.width());
        self.find_levels(form, sheet);
        self.by_level.clear();
        self.by_level.resize(self.levels.len(), 0.0);
        for (number, &kind) in pace.kinds.iter().enumerate() {
            let first = (sheet * self.kind_count + number) * width;
            let (before, rest) = self.adjoints[first..first + width].split_at_mut(padding);
            let (middle, after) = rest.split_at_mut(varying);
            middle[0] += vector::sum(before);
            middle[varying - 1] += vector::sum(after);
            for (adjoint, value) in middle.iter_mut().zip(&self.values[first + padding..]) {
                *adjoint /= value;
            }
            let by_floor = vector::sum(middle);
            if !pace.stage_dates {
                slopes.heights[kind].floor += by_floor;
                for (&(level, height), slope) in form.heights[kind]
                    .above
                    .iter()
                    .zip(&mut slopes.heights[kind].above)
                {
                    slope.1 += vector::dot(middle, &self.levels[level * varying..]);
                    add_scaled(
                        &mut self.by_level[level * varying..][..varying],
                        middle,
                        height,
                    );
                }
            } else if kind == form.kinds.caught {
                slopes.heights[form.kinds.unscored].floor += by_floor;
            } else {
                let trusted = kind / form.kinds.count() * form.kinds.count();
                slopes.heights[trusted + form.kinds.unscored].floor += by_floor / YEAR;
                add_scaled(
                    &mut self.by_level[stage_of(form, kind).0 * varying..][..varying],
                    middle,
                    1.0,
                );
            }
        }
    }
}

/// The threshold that a kind of stage date is at, and the odds that its date strays.
fn stage_of(form: &Form<f64>, kind: usize) -> (usize, f64) {
    let (trusted, own) = (kind - kind % form.kinds.count(), kind % form.kinds.count());
    let threshold = own.min(form.thresholds.len() - 1);
    (threshold, form.heights[trusted + form.kinds.unscored].floor)
}

#[inline(always)]
fn add_scaled(totals: &mut [f64], terms: &[f64], factor: f64) {
    for (total, term) in totals.iter_mut().zip(terms) {
        *total += factor * term;
    }
}
