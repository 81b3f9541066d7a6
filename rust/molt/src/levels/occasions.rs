//! Records that stand alone, counted by pattern, day and kind.

use phenomolt_numerics::vector;

use super::Levels;
use super::form::Form;
use super::kinds::Kinds;
use super::shares::{Days, LANES, Lanes, Shares};
use crate::likelihood::Accumulator;
use crate::population::Population;
use crate::records::{Numbering, Records, key};

/// Equal records of one occasion. Its denominator is a cell with minus their total count.
struct Cell {
    lane: u8,
    kind: u8,
    unit: u32,
    count: f64,
    /// The place of that denominator among the block's cells.
    denominator: u32,
}

/// Up to `LANES` occasions, each a pattern on a day. Spare lanes repeat the last.
struct Block {
    patterns: [u32; LANES],
    days: Lanes,
    cells: Vec<Cell>,
}

pub(super) struct Occasions {
    blocks: Vec<Block>,
}

#[derive(Default)]
pub(super) struct Workspace {
    shares: Shares,
    by_level: Vec<Lanes>,
    /// By cell, without and with the lasting strays.
    means: Vec<f64>,
    wholes: Vec<f64>,
    logs: Vec<f64>,
}

/// Records that are alike, before they are put in blocks.
struct Tally {
    row: usize,
    count: f64,
}

impl Occasions {
    pub fn new(records: &Records, kinds: &[usize], levels: &Levels) -> Self {
        let (mut numbering, mut tallies) = (Numbering::default(), Vec::<Tally>::new());
        for row in (0..kinds.len()).filter(|&row| !levels.stage_dates && records.is_single(row)) {
            let count = records.count(row);
            match numbering.number((records.owner(row), key(records.day[row]), kinds[row])) {
                (known, false) => tallies[known].count += count,
                (_, true) => tallies.push(Tally { row, count }),
            }
        }
        let occasion = |tally: &Tally| (records.pattern[tally.row], records.day[tally.row]);
        // Neighbours in time have the same thresholds out of reach.
        tallies.sort_by(|a, b| {
            let (a, b) = (occasion(a), occasion(b));
            a.1.total_cmp(&b.1).then(a.0.cmp(&b.0))
        });
        let occasions: Vec<&[Tally]> = tallies
            .chunk_by(|a, b| occasion(a) == occasion(b))
            .collect();

        let caught = Kinds::of(levels).caught as u8;
        let block = |occasions: &[&[Tally]]| {
            let mut cells = Vec::new();
            for (lane, tallies) in occasions.iter().enumerate() {
                let denominator = cells.len() as u32;
                let cell = |kind, unit, count| Cell {
                    lane: lane as u8,
                    kind,
                    unit,
                    count,
                    denominator,
                };
                cells.push(cell(
                    caught,
                    0,
                    -tallies.iter().map(|x| x.count).sum::<f64>(),
                ));
                for &Tally { row, count } in *tallies {
                    cells.push(cell(kinds[row] as u8, records.owner(row).unit, count));
                }
            }
            let lane = |lane: usize| occasion(&occasions[lane.min(occasions.len() - 1)][0]);
            Block {
                patterns: std::array::from_fn(|i| lane(i).0),
                days: std::array::from_fn(|i| lane(i).1),
                cells,
            }
        };
        Self {
            blocks: occasions.chunks(LANES).map(block).collect(),
        }
    }

    #[inline(always)]
    pub fn add_to(
        &self,
        totals: &mut Accumulator,
        form: &Form<f64>,
        slopes: &mut Form<f64>,
        population: &Population,
        work: &mut Workspace,
    ) {
        let variability = population.variability();
        for block in &self.blocks {
            let patterns = block.patterns.map(|pattern| pattern as usize);
            let days = Days {
                elapsed: std::array::from_fn(|i| block.days[i] - population.start[patterns[i]]),
                duration: patterns.map(|pattern| population.duration[pattern]),
                sd: patterns.map(|pattern| population.sd[pattern]),
            };
            work.shares.evaluate(form, &days, variability);
            block.add_values(totals, form, work);
            if !totals.differentiates() {
                continue;
            }
            block.differentiate_heights(form, slopes, work);
            let (by_days, by_variability) =
                (work.shares).differentiate(form, &days, variability, &work.by_level, slopes);
            let adjoints = &mut *totals.adjoints;
            for (lane, &pattern) in patterns.iter().enumerate() {
                adjoints.start[pattern] -= by_days.elapsed[lane];
                adjoints.duration[pattern] += by_days.duration[lane];
                adjoints.sd[pattern] += by_days.sd[lane];
            }
            adjoints.residual_sd += by_variability.residual_sd;
            adjoints.duration_sd += by_variability.duration_sd;
            adjoints.correlation += by_variability.correlation;
        }
    }
}

impl Block {
    #[inline(always)]
    fn add_values(&self, totals: &mut Accumulator, form: &Form<f64>, work: &mut Workspace) {
        work.means.clear();
        work.means.extend(self.cells.iter().map(|cell| {
            let (kind, lane) = (usize::from(cell.kind), usize::from(cell.lane) % LANES);
            let heights = &form.heights[kind];
            let above =
                (heights.above.iter()).map(|&(level, x)| x * work.shares.levels[level][lane]);
            heights.floor + above.sum::<f64>()
        }));
        work.wholes.clear();
        (work.wholes).extend(self.cells.iter().zip(&work.means).map(|(cell, mean)| {
            mean + form.lasting_odds(cell.kind.into()) * work.means[cell.denominator as usize]
        }));
        work.logs.clone_from(&work.wholes);
        vector::ln(&mut work.logs);
        for (place, (cell, log)) in self.cells.iter().zip(&work.logs).enumerate() {
            if place != cell.denominator as usize {
                totals.add(
                    cell.unit,
                    cell.count * (log - work.logs[cell.denominator as usize]),
                );
            }
        }
    }

    /// Fills `by_level`.
    #[inline(always)]
    fn differentiate_heights(
        &self,
        form: &Form<f64>,
        slopes: &mut Form<f64>,
        work: &mut Workspace,
    ) {
        work.by_level.clear();
        work.by_level.resize(work.shares.levels.len(), [0.0; LANES]);
        // Backwards, so that a denominator has heard from its cells.
        let mut through_strays = 0.0;
        for (place, cell) in self.cells.iter().enumerate().rev() {
            let (kind, lane) = (usize::from(cell.kind), usize::from(cell.lane) % LANES);
            let (mut by_mean, caught) =
                (cell.count / work.wholes[place], cell.denominator as usize);
            through_strays += by_mean * form.lasting_odds(kind);
            for (slope, suits) in (slopes.lasting.iter_mut()).zip(form.kinds.suits_lasting(kind)) {
                *slope += f64::from(suits) * by_mean * work.means[caught];
            }
            if place == caught {
                by_mean += std::mem::take(&mut through_strays);
            }
            let by_heights = &mut slopes.heights[kind];
            by_heights.floor += by_mean;
            for (&(level, height), slope) in
                form.heights[kind].above.iter().zip(&mut by_heights.above)
            {
                slope.1 += by_mean * work.shares.levels[level][lane];
                work.by_level[level][lane] += by_mean * height;
            }
        }
    }
}
