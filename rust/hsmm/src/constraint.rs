//! What EM may do with each coordinate.

#[derive(Clone, Copy, Debug)]
pub struct Constraint {
    pub free: bool,
    pub lower: f64,
    pub upper: f64,
    /// The size of a large change, in the coordinate's units.
    pub scale: f64,
}

impl Constraint {
    pub fn clamp(&self, value: f64) -> f64 {
        value.max(self.lower).min(self.upper)
    }

    /// Whether a coordinate at this value may move uphill.
    pub(crate) fn can_follow(&self, value: f64, slope: f64) -> bool {
        let has_room = if slope > 0.0 {
            value < self.upper
        } else {
            value > self.lower
        };
        self.free && has_room && slope.is_finite()
    }
}

pub(crate) fn any_free(constraints: &[Constraint]) -> bool {
    constraints.iter().any(|constraint| constraint.free)
}

pub(crate) fn hold(constraints: &mut [Constraint]) {
    for constraint in constraints {
        constraint.free = false;
    }
}

/// Moves the free coordinates to `proposal`, as far as their bounds allow. NaN proposes no move.
pub(crate) fn move_within_bounds(
    coordinates: &mut [f64],
    proposal: &[f64],
    constraints: &[Constraint],
) {
    for ((coordinate, &value), constraint) in coordinates.iter_mut().zip(proposal).zip(constraints)
    {
        if constraint.free && !value.is_nan() {
            *coordinate = constraint.clamp(value);
        }
    }
}

/// Maximises the sum of `counts * logs` over the free entries of a simplex, above their floors.
pub(crate) fn maximize_simplex(logs: &mut [f64], counts: &[f64], constraints: &[Constraint]) {
    let (mut open, fixed): (Vec<usize>, Vec<usize>) =
        (0..logs.len()).partition(|&index| constraints[index].free);
    let mut mass = 1.0 - fixed.iter().map(|&index| logs[index].exp()).sum::<f64>();
    // An entry that falls to its floor stays there, and the others share what is left.
    loop {
        let total: f64 = open.iter().map(|&index| counts[index]).sum();
        if !(total > 1e-200 && total.is_finite()) {
            return;
        }
        let (before, available) = (open.len(), mass);
        open.retain(|&index| {
            let log = (available * counts[index] / total).ln();
            let floor = constraints[index].lower;
            logs[index] = log.max(floor);
            if log < floor {
                mass -= floor.exp();
            }
            log >= floor
        });
        if open.len() == before {
            return;
        }
    }
}
