//! Second derivatives by differencing gradients.

use crate::{Objective, Point};

/// Each coordinate's standard deviation given the others, were the density normal.
///
/// It is zero for coordinates whose way uphill is blocked by an impossible region, so that a search
/// slides along the obstacle.
pub fn uphill_scales<E>(objective: &mut impl Objective<E>, point: &Point) -> Result<Vec<f64>, E> {
    let mut scales = vec![0.0; point.position.len()];
    for (axis, scale) in scales.iter_mut().enumerate() {
        let step = (1e-6 * point.magnitude(axis)).copysign(point.gradient[axis]);
        let probe = point.shifted(objective, axis, step)?;
        if probe.is_possible() {
            let curvature = (probe.gradient[axis] - point.gradient[axis]) / step;
            *scale = curvature
                .abs()
                .sqrt()
                .recip()
                .min(1e3 * point.magnitude(axis));
        }
    }
    Ok(scales)
}

pub struct Curvature {
    /// Row-major, and not symmetrised.
    pub hessian: Vec<f64>,
    /// By what share each diagonal entry changes over one standard deviation. It is zero for a
    /// normal density, and huge or NaN beside a boundary or on the way to infinity.
    pub skews: Vec<f64>,
}

pub fn measure<E>(objective: &mut impl Objective<E>, point: &Point) -> Result<Curvature, E> {
    let width = point.position.len();
    let (mut hessian, mut skews) = (vec![0.0; width * width], vec![0.0; width]);
    for axis in 0..width {
        let row = &mut hessian[axis * width..][..width];
        let step = 1e-5 * point.magnitude(axis);
        skews[axis] = difference_gradients(objective, point, axis, step, row)?;
        // A step must be small beside the coordinate's own spread too, which only now is known.
        let spread = row[axis].abs().sqrt().recip();
        if step > 1e-2 * spread {
            skews[axis] = difference_gradients(objective, point, axis, 1e-3 * spread, row)?;
        }
    }
    Ok(Curvature { hessian, skews })
}

/// Fills `row` by a central difference, one-sided beside an impossible region. Returns the skew.
fn difference_gradients<E>(
    objective: &mut impl Objective<E>,
    point: &Point,
    axis: usize,
    step: f64,
    row: &mut [f64],
) -> Result<f64, E> {
    let above = point.shifted(objective, axis, step)?;
    let below = point.shifted(objective, axis, -step)?;
    let [above, below] = [&above, &below].map(|end| if end.is_possible() { end } else { point });
    let span = (above.position[axis] - below.position[axis]).max(f64::MIN_POSITIVE);
    for (other, entry) in row.iter_mut().enumerate() {
        *entry = (above.gradient[other] - below.gradient[other]) / span;
    }
    let bend = above.gradient[axis] + below.gradient[axis] - 2.0 * point.gradient[axis];
    Ok(bend.abs() / (step * step * row[axis].abs().powf(1.5)))
}
