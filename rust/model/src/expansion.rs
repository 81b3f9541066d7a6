//! A quadratic in features of the parameters: the cheap stand-in for a log-likelihood.

use phenomolt_numerics::Density;
use phenomolt_numerics::matrix::Matrix;
use phenomolt_numerics::vector::dot;

use crate::{ModelError, require};

/// Outside a range, the log density falls by this times the square of the excess, in ranges.
const WALL: f64 = 8.0;
/// The wall sets in gently, and is half as high as that where the square is this.
const WALL_ONSET: f64 = 0.25;

/// The features are a variable for each parameter, and then products of variables.
#[derive(Clone, Debug, Default)]
pub struct Features {
    /// Parameters that are logs of rates. Their variable is the square root of the rate.
    pub roots: Vec<usize>,
    /// Features, and the ranges in which the quadratic is known to hold. Well outside them it
    /// could rise faster than the prior falls, so it is made to fall.
    pub ranges: Vec<(usize, f64, f64)>,
    pub products: Vec<Vec<usize>>,
}

pub struct Expansion {
    features: Features,
    centre: Vec<f64>,
    slope: Vec<f64>,
    curvature: Matrix,
    rise: Option<(Matrix, f64)>,
}

pub struct Workspace {
    variables: Vec<f64>,
    offsets: Vec<f64>,
    adjoints: Vec<f64>,
    by_rise: Vec<f64>,
}

impl Expansion {
    /// Zero at `centre`, with this slope and this row-major Hessian, all by feature.
    pub fn new(
        features: Features,
        centre: Vec<f64>,
        slope: Vec<f64>,
        hessian: &[f64],
    ) -> Result<Self, ModelError> {
        let size = centre.len();
        let agree = slope.len() == size && hessian.len() == size * size;
        require(agree && features.products.len() <= size, "an expansion")?;
        let mut used = (features.roots.iter()).chain(features.products.iter().flatten());
        let known = used.all(|&index| index < size - features.products.len())
            && features.ranges.iter().all(|range| range.0 < size);
        require(known, "parameter positions")?;
        Ok(Self {
            curvature: Matrix::new(size, |row, column| hessian[row * size + column]),
            features,
            centre,
            slope,
            rise: None,
        })
    }

    /// Says which part of the Hessian curves upwards. What that part adds levels off past `most`,
    /// for it would otherwise draw a sampler away from all that the expansion knows.
    pub fn limit_rise(&mut self, part: &[f64], most: f64) -> Result<(), ModelError> {
        let size = self.centre.len();
        require(part.len() == size * size && most > 0.0, "an expansion")?;
        let part = Matrix::new(size, |row, column| part[row * size + column]);
        self.rise = Some((part, most));
        Ok(())
    }
}

impl Density for Expansion {
    type Workspace = Workspace;

    fn dimension(&self) -> usize {
        self.centre.len() - self.features.products.len()
    }

    fn workspace(&self) -> Workspace {
        Workspace {
            variables: vec![0.0; self.dimension()],
            offsets: Vec::new(),
            adjoints: vec![0.0; self.centre.len()],
            by_rise: vec![0.0; self.centre.len()],
        }
    }

    fn log_density(&self, parameters: &[f64], gradient: &mut [f64], work: &mut Workspace) -> f64 {
        let (features, variables) = (&self.features, &mut work.variables);
        // For now, `gradient` is that of each variable in its own parameter.
        variables.copy_from_slice(parameters);
        gradient.fill(1.0);
        for &index in &features.roots {
            variables[index] = (0.5 * parameters[index]).exp();
            gradient[index] = 0.5 * variables[index];
        }
        let product = |factors: &Vec<usize>| factors.iter().map(|&i| variables[i]).product::<f64>();
        let all = (variables.iter().copied()).chain(features.products.iter().map(product));
        work.offsets.clear();
        (work.offsets).extend(all.zip(&self.centre).map(|(value, centre)| value - centre));

        self.curvature.multiply(&work.offsets, &mut work.adjoints);
        let mut value = dot(&self.slope, &work.offsets) + 0.5 * dot(&work.adjoints, &work.offsets);
        for (adjoint, slope) in work.adjoints.iter_mut().zip(&self.slope) {
            *adjoint += slope;
        }
        if let Some((part, most)) = &self.rise {
            part.multiply(&work.offsets, &mut work.by_rise);
            let excess = 0.5 * dot(&work.by_rise, &work.offsets) - most;
            if excess > 0.0 {
                let bend = (2.0 * excess / most).tanh();
                value += 0.5 * most * bend - excess;
                for (adjoint, slope) in work.adjoints.iter_mut().zip(&work.by_rise) {
                    *adjoint -= bend * bend * slope;
                }
            }
        }
        for &(index, lower, upper) in &features.ranges {
            let feature = self.centre[index] + work.offsets[index];
            if feature < lower || feature > upper {
                let excess = (feature - feature.max(lower).min(upper)) / (upper - lower);
                let onset = excess * excess / (excess * excess + WALL_ONSET);
                value -= WALL * onset * excess * excess;
                work.adjoints[index] -=
                    2.0 * WALL * onset * (2.0 - onset) * excess / (upper - lower);
            }
        }
        let (by_variable, by_product) = work.adjoints.split_at_mut(variables.len());
        for (factors, adjoint) in features.products.iter().zip(by_product) {
            for (place, &index) in factors.iter().enumerate() {
                let others = factors[..place].iter().chain(&factors[place + 1..]);
                by_variable[index] += *adjoint * others.map(|&i| variables[i]).product::<f64>();
            }
        }
        for (slope, adjoint) in gradient.iter_mut().zip(by_variable) {
            *slope *= *adjoint;
        }
        value
    }
}
