//! Records as the caller gives them.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::event::Event;
use crate::model::Model;
use phenomolt_model::{ModelError, require};

/// The values of [`Records::class`].
pub mod class {
    pub const OLD: u8 = 0;
    pub const ACTIVE: u8 = 1;
    pub const NEW: u8 = 2;
    pub const INACTIVE: u8 = 3;
    /// The first active stage; later stages follow it.
    pub const FIRST_STAGE: u8 = 4;
    /// Old and new feathers, and none growing. Only a model with levels knows this class.
    pub const SUSPENDED: u8 = 127;
    /// Added to a class, in a model with levels, for a record that is known not to be a stray.
    pub const TRUSTED: u8 = 128;
}

/// The value of [`Records::animal`] for a record that stands alone.
pub const SEEN_ONCE: u32 = u32::MAX;

/// Columns of equal length.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub day: &'a [f64],
    pub class: &'a [u8],
    /// Read for active records alone, where NaN means that there is none.
    pub score: &'a [f64],
    pub pattern: &'a [u32],
    /// Records of one animal share their pattern, count and unit.
    pub animal: Option<&'a [u32]>,
    /// How many times each record counts; once if absent.
    pub count: Option<&'a [f64]>,
    /// Which pointwise log-likelihood each record adds to. Only records of one unit merge.
    pub unit: Option<&'a [u32]>,
}

#[derive(Clone, Copy)]
pub(crate) enum Observation {
    Score(f64),
    Event(Event),
}

/// What a term of the likelihood belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub pattern: u32,
    pub unit: u32,
}

impl Records<'_> {
    fn require_equal_lengths(&self) -> Result<(), ModelError> {
        let given = [self.class.len(), self.score.len(), self.pattern.len()].map(Some);
        let optional = [self.animal, self.unit].map(|column| column.map(<[u32]>::len));
        let mut lengths = (given.into_iter().chain(optional)).chain([self.count.map(<[f64]>::len)]);
        let length = self.day.len();
        require(lengths.all(|n| n.is_none_or(|n| n == length)), "lengths")
    }

    pub(crate) fn validate(&self, model: &Model) -> Result<(), ModelError> {
        self.require_equal_lengths()?;
        require(self.day.iter().all(|day| day.abs() < 1e7), "days")?;
        let classes = usize::from(class::FIRST_STAGE) + model.cuts.len() + 1;
        let is_known = |&class: &u8| match model.levels {
            Some(_) if class & !class::TRUSTED == class::SUSPENDED => true,
            Some(_) => usize::from(class & !class::TRUSTED) < classes,
            None => usize::from(class) < classes,
        };
        let known = self.class.iter().all(is_known);
        require(known, "classes")?;
        let patterns = model.pattern_count;
        let known = self.pattern.iter().all(|&p| (p as usize) < patterns);
        require(known, "patterns")?;
        require(
            self.animal.is_none() || model.recaptures.is_some(),
            "animals without a recapture model",
        )
    }

    pub(crate) fn has_trusted(&self) -> bool {
        self.class.iter().any(|class| class & class::TRUSTED != 0)
    }

    pub(crate) fn owner(&self, row: usize) -> Owner {
        Owner {
            pattern: self.pattern[row],
            unit: self.unit.map_or(0, |unit| unit[row]),
        }
    }

    pub(crate) fn count(&self, row: usize) -> f64 {
        self.count.map_or(1.0, |count| count[row])
    }

    pub(crate) fn is_single(&self, row: usize) -> bool {
        self.animal.is_none_or(|animal| animal[row] == SEEN_ONCE)
    }

    pub(crate) fn observation(&self, row: usize, model: &Model) -> Observation {
        let score = self.score[row];
        Observation::Event(match self.class[row] {
            class::INACTIVE => Event::Inactive,
            class::OLD | class::NEW if model.lumped => Event::Inactive,
            class::OLD => Event::Old,
            class::NEW => Event::New,
            class::ACTIVE if score.is_nan() => Event::Active,
            class::ACTIVE => match model.precision {
                Some(precision) => Event::band(score, precision, &model.capture),
                None => return Observation::Score(score),
            },
            stage => Event::Stage(stage - class::FIRST_STAGE),
        })
    }

    /// What tells this record apart from others.
    pub(crate) fn identity(&self, row: usize) -> [u64; 3] {
        let kind = u64::from(self.pattern[row]) << 8 | u64::from(self.class[row]);
        [key(self.day[row]), key(self.score[row]), kind]
    }

    /// The rows of each animal, in a canonical order.
    pub(crate) fn rows_by_animal(&self) -> Vec<Vec<usize>> {
        let Some(animal) = self.animal else {
            return Vec::new();
        };
        let mut rows: Vec<usize> = (0..animal.len()).filter(|&r| !self.is_single(r)).collect();
        rows.sort_unstable_by_key(|&row| (animal[row], self.identity(row)));
        (rows.chunk_by(|&a, &b| animal[a] == animal[b]))
            .map(<[usize]>::to_vec)
            .collect()
    }

    /// Numbers the distinct single records and animal histories, and gives each row its number.
    pub fn distinct_units(&self) -> Result<Vec<u32>, ModelError> {
        self.require_equal_lengths()?;
        let mut units = vec![0; self.day.len()];
        let mut singles = Numbering::default();
        for row in (0..units.len()).filter(|&row| self.is_single(row)) {
            units[row] = singles.number(self.identity(row)).0 as u32;
        }
        let mut histories = Numbering::default();
        for rows in self.rows_by_animal() {
            let history: Vec<_> = rows.iter().map(|&row| self.identity(row)).collect();
            let unit = singles.0.len() + histories.number(history).0;
            for row in rows {
                units[row] = unit as u32;
            }
        }
        Ok(units)
    }
}

/// Numbers keys from zero, in order of first appearance.
pub(crate) struct Numbering<K>(FxHashMap<K, u32>);

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq> Numbering<K> {
    /// The key's number, and whether it is new.
    #[inline]
    pub fn number(&mut self, key: K) -> (usize, bool) {
        let next = self.0.len() as u32;
        let number = *self.0.entry(key).or_insert(next);
        (number as usize, number == next)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// A float as a hash key. Whole numbers differ only in their high bits, which hash poorly.
pub(crate) fn key(value: f64) -> u64 {
    value.to_bits().swap_bytes()
}
