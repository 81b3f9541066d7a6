//! Optimisation, whitening and chain diagnostics for any density.

pub mod ascent;
pub mod curvature;
pub mod diagnostics;
pub mod estimate;
pub mod whitening;

/// A log density as an optimiser calls it: it writes the gradient and returns the value, or an
/// error that abandons the search.
pub trait Objective<E>: FnMut(&[f64], &mut [f64]) -> Result<f64, E> {}

impl<E, F: FnMut(&[f64], &mut [f64]) -> Result<f64, E>> Objective<E> for F {}

/// A position with its log density and gradient.
#[derive(Clone, Debug)]
pub struct Point {
    pub position: Vec<f64>,
    pub value: f64,
    pub gradient: Vec<f64>,
}

impl Point {
    pub fn new<E>(objective: &mut impl Objective<E>, position: Vec<f64>) -> Result<Self, E> {
        let mut gradient = vec![0.0; position.len()];
        let value = objective(&position, &mut gradient)?;
        Ok(Self {
            position,
            value,
            gradient,
        })
    }

    pub fn is_possible(&self) -> bool {
        self.value.is_finite()
    }

    fn shifted<E>(
        &self,
        objective: &mut impl Objective<E>,
        axis: usize,
        by: f64,
    ) -> Result<Self, E> {
        let mut position = self.position.clone();
        position[axis] += by;
        Self::new(objective, position)
    }

    /// The size of a coordinate, against which steps along it count as small or large.
    fn magnitude(&self, axis: usize) -> f64 {
        self.position[axis].abs().max(1.0)
    }
}
