//! The animals for which expected captures are worked out, in SDs from the population's mean.

use phenomolt_linalg::solve_positive;

/// Starts lie half an SD apart, out to this many steps on each side.
const STEPS: i32 = 7;
/// It matters only where all the animals of a class are alike.
const RIDGE: f64 = 1e-6;

pub(super) struct Point {
    pub later: f64,
    /// The part of the duration that is independent of the start.
    pub longer: f64,
}

pub(super) struct Grid {
    pub points: Vec<Point>,
    /// The population's share at each point.
    pub weights: Vec<f64>,
    pub log_weights: Vec<f64>,
}

/// A function on the grid, as constant + by_later·later + curvature·later²/2 + by_longer·longer.
pub(super) struct Quadratic {
    pub by_later: f64,
    pub curvature: f64,
    pub by_longer: f64,
}

impl Grid {
    pub fn new(durations_vary: bool) -> Self {
        let root = 3_f64.sqrt();
        // Three-point Gauss-Hermite quadrature.
        let durations: &[(f64, f64)] = match durations_vary {
            true => &[(-root, 1.0), (0.0, 4.0), (root, 1.0)],
            false => &[(0.0, 1.0)],
        };
        let (mut points, mut weights) = (Vec::new(), Vec::new());
        for &(longer, weight) in durations {
            for later in (-STEPS..=STEPS).map(|step| f64::from(step) / 2.0) {
                points.push(Point { later, longer });
                weights.push(weight * (-later * later / 2.0).exp());
            }
        }
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        Self {
            points,
            log_weights: weights.iter().map(|weight| weight.ln()).collect(),
            weights,
        }
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    /// By weighted least squares. The result is NaN unless values and weights are finite.
    pub fn fit_quadratic(&self, values: &[f64], weights: &[f64]) -> Quadratic {
        let (mut products, mut moments) = ([[0.0; 4]; 4], [0.0; 4]);
        for ((point, value), weight) in self.points.iter().zip(values).zip(weights) {
            let basis = [1.0, point.later, point.later.powi(2) / 2.0, point.longer];
            for (row, term) in basis.iter().enumerate() {
                moments[row] += weight * term * value;
                for (product, other) in products[row].iter_mut().zip(basis) {
                    *product += weight * term * other;
                }
            }
        }
        for (row, products) in products.iter_mut().enumerate() {
            products[row] += RIDGE;
        }
        let fitted = solve_positive(products.as_flattened(), &moments);
        let coefficient = |term: usize| fitted.as_ref().map_or(f64::NAN, |fitted| fitted[term]);
        Quadratic {
            by_later: coefficient(1),
            curvature: coefficient(2),
            by_longer: coefficient(3),
        }
    }
}
