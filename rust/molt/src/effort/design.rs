//! The sampling design: each season's days of capture, and its animals in strata and classes.
//!
//! A stratum is the animals of one season that were caught about equally often. A class is those
//! patterns of a stratum whose timing is so alike that they share their offsets.

use phenomolt_model::{ModelError, require};
use phenomolt_numerics::vector;

use crate::records::{Numbering, SEEN_ONCE};
use crate::timing::{Timing, Timings};

const BANDS: usize = 3;
/// The patterns of a class agree in start to this share of an SD, and in duration and SD to this
/// difference of logarithms.
const START_WIDTH: f64 = 0.5;
const LOG_WIDTH: f64 = 0.15;

/// Columns with an entry for each record. The records of a pattern share their season and their
/// [`capture_bands`]. Every animal has a number, and seasons are numbered from zero without gaps.
#[derive(Clone, Copy)]
pub struct Captures<'a> {
    pub day: &'a [f64],
    pub pattern: &'a [u32],
    pub animal: &'a [u32],
    pub season: &'a [u32],
}

/// Animals caught about equally often: once, twice or thrice, and more.
fn band(captures: u32) -> usize {
    (captures as usize / 2).min(BANDS - 1)
}

/// The length of a table that has an entry for each of these numbers.
fn table_length(numbers: &[u32]) -> usize {
    numbers.iter().max().map_or(0, |&last| last as usize + 1)
}

/// For each record, how often its animal was caught.
fn times_caught(animals: &[u32]) -> Result<impl Iterator<Item = u32>, ModelError> {
    require(!animals.contains(&SEEN_ONCE), "animals without a number")?;
    let mut counts = vec![0; table_length(animals)];
    for &animal in animals {
        counts[animal as usize] += 1;
    }
    Ok(animals.iter().map(move |&animal| counts[animal as usize]))
}

/// For each record, a number that is equal among animals that were caught about equally often.
pub fn capture_bands(animals: &[u32]) -> Result<Vec<u8>, ModelError> {
    Ok(times_caught(animals)?.map(|n| band(n) as u8).collect())
}

#[derive(Clone, Default)]
pub(super) struct Stratum {
    animals: f64,
    captures: f64,
    /// The sum of (n + 1)·f(n + 1) over the stratum's numbers of captures n.
    expected_captures: f64,
}

impl Stratum {
    pub fn mean_captures(&self) -> f64 {
        self.captures / self.animals
    }

    /// Robbins' estimate of the mean of Λ.
    pub fn mean_expectation(&self) -> f64 {
        self.expected_captures / self.animals
    }
}

#[derive(Default)]
pub(super) struct Class {
    pub stratum: usize,
    animals: f64,
    /// The class's share of the animals of its stratum, and of its season.
    pub stratum_share: f64,
    pub season_share: f64,
}

#[derive(Clone)]
pub(super) struct Visit {
    pub day: f64,
    pub captures: f64,
}

#[derive(Clone, Default)]
pub(super) struct Season {
    pub visits: Vec<Visit>,
    pub classes: Vec<usize>,
}

pub(super) struct Design {
    pub seasons: Vec<Season>,
    /// By season and band.
    pub strata: Vec<Stratum>,
    pub classes: Vec<Class>,
    pub pattern_classes: Vec<usize>,
    pattern_animals: Vec<f64>,
}

impl Design {
    /// Days of capture within the same `resolution` days count as one visit.
    pub fn new(
        captures: &Captures,
        timings: &Timings,
        resolution: f64,
    ) -> Result<Self, ModelError> {
        let numbers = [captures.pattern, captures.animal, captures.season];
        let length = captures.day.len();
        require(
            length > 0 && numbers.iter().all(|n| n.len() == length),
            "lengths",
        )?;
        let is_known = |&pattern: &u32| (pattern as usize) < timings.pattern_count;
        require(captures.pattern.iter().all(is_known), "patterns")?;

        let seasons = visits_by_season(captures, resolution)?;
        let mut design = Self {
            strata: vec![Stratum::default(); BANDS * seasons.len()],
            seasons,
            classes: Vec::new(),
            pattern_classes: Vec::new(),
            pattern_animals: vec![0.0; timings.pattern_count],
        };
        let mut pattern_strata = vec![0; timings.pattern_count];
        for (row, times) in times_caught(captures.animal)?.enumerate() {
            let stratum = |times| BANDS * captures.season[row] as usize + band(times);
            let (pattern, share) = (captures.pattern[row] as usize, 1.0 / f64::from(times));
            pattern_strata[pattern] = stratum(times);
            design.pattern_animals[pattern] += share;
            design.strata[stratum(times)].animals += share;
            design.strata[stratum(times)].captures += 1.0;
            if times > 1 {
                design.strata[stratum(times - 1)].expected_captures += 1.0;
            }
        }
        design.classify(&pattern_strata, timings);
        Ok(design)
    }

    fn classify(&mut self, pattern_strata: &[usize], timings: &Timings) {
        let start_width = START_WIDTH * median(timings.column(|_, timing| timing.sd_at(0.0)));
        let mut numbering = Numbering::default();
        for (pattern, &stratum) in pattern_strata.iter().enumerate() {
            let timing = timings.get(0, pattern);
            let [duration, sd] = [timing.duration, timing.sd_at(0.0)].map(|x| x.ln() / LOG_WIDTH);
            let cell =
                [timing.start / start_width, duration, sd].map(|x| x.round_ties_even() as i64);
            let (class, is_new) = numbering.number((stratum, cell));
            if is_new {
                self.seasons[stratum / BANDS].classes.push(class);
                self.classes.push(Class {
                    stratum,
                    ..Class::default()
                });
            }
            self.pattern_classes.push(class);
            self.classes[class].animals += self.pattern_animals[pattern];
        }
        for class in &mut self.classes {
            let season = &self.strata[class.stratum / BANDS * BANDS..][..BANDS];
            let season_animals: f64 = season.iter().map(|stratum| stratum.animals).sum();
            class.stratum_share = class.animals / self.strata[class.stratum].animals;
            class.season_share = class.animals / season_animals;
        }
    }

    /// The mean timing of each class's animals.
    pub fn class_timings(&self, patterns: &Timings) -> Vec<Timing> {
        let zero = Timing {
            start: 0.0,
            duration: 0.0,
            sd: 0.0,
            ..patterns.get(0, 0)
        };
        let mut means = vec![zero; self.classes.len()];
        for (pattern, &class) in self.pattern_classes.iter().enumerate() {
            let share = self.pattern_animals[pattern] / self.classes[class].animals;
            let timing = patterns.get(0, pattern);
            means[class].start += share * timing.start;
            means[class].duration += share * timing.duration;
            means[class].sd += share * timing.sd;
        }
        means
    }
}

/// Counts each season's captures by spans of whole days, at their mean day.
fn visits_by_season(captures: &Captures, span: f64) -> Result<Vec<Season>, ModelError> {
    let count = table_length(captures.season);
    require(count <= captures.season.len(), "seasons")?;
    let mut seasons = vec![Season::default(); count];
    let mut numberings: Vec<_> = seasons.iter().map(|_| Numbering::default()).collect();
    for (&season, day) in captures.season.iter().zip(captures.day) {
        let (visits, day) = (&mut seasons[season as usize].visits, day.round_ties_even());
        let (visit, is_new) = numberings[season as usize].number((day / span).floor() as i64);
        if is_new {
            visits.push(Visit { day, captures: 0.0 });
        }
        let visit = &mut visits[visit];
        visit.captures += 1.0;
        visit.day += (day - visit.day) / visit.captures;
    }
    Ok(seasons)
}

fn median(mut values: Vec<f64>) -> f64 {
    let middles = [(values.len() - 1) / 2, values.len() / 2];
    vector::sum(&middles.map(|rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1)) / 2.0
}
