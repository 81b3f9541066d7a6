//! Correlation matrices from coordinates that may take any value.
//!
//! The coordinates are atanh of the canonical partial correlations (1, 0), (2, 0), (2, 1 given 0)
//! and so on (Lewandowski, Kurowicka and Joe 2009). Triangles are stored row by row.

use std::ops::{Add, Div, Mul, Sub};

use phenomolt_numerics::tape::Var;

/// A number that may carry derivatives.
pub trait Differentiable: Copy + Add<Output = Self> + Mul<Output = Self> {
    fn value(self) -> f64;

    /// A function of this number, given by its value and its derivative here.
    fn map(self, value: f64, derivative: f64) -> Self;
}

impl Differentiable for f64 {
    fn value(self) -> f64 {
        self
    }

    fn map(self, value: f64, _: f64) -> f64 {
        value
    }
}

impl Differentiable for Var<'_> {
    fn value(self) -> f64 {
        self.value
    }

    fn map(self, value: f64, derivative: f64) -> Self {
        Var::map(self, value, derivative)
    }
}

/// Each pair (row, column) below the diagonal, in the order of the coordinates.
pub fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(|row| (0..row).map(move |column| (row, column)))
}

/// Passes (row, column, entry) to `set` for the Cholesky factor of the covariance with these SDs.
pub fn cholesky<T: Differentiable>(
    sds: impl IntoIterator<Item = T>,
    coordinates: &[T],
    mut set: impl FnMut(usize, usize, T),
) {
    let mut coordinates = coordinates.iter();
    for (row, mut unexplained) in sds.into_iter().enumerate() {
        for (column, &coordinate) in coordinates.by_ref().take(row).enumerate() {
            let (tanh, sech) = (coordinate.value().tanh(), coordinate.value().cosh().recip());
            set(row, column, unexplained * coordinate.map(tanh, sech * sech));
            unexplained = unexplained * coordinate.map(sech, -sech * tanh);
        }
        set(row, row, unexplained);
    }
}

/// The rows of the Cholesky factor of a correlation matrix, each up to its diagonal.
pub fn factor<T: Differentiable>(size: usize, one: T, coordinates: &[T]) -> Vec<Vec<T>> {
    let mut rows = vec![Vec::new(); size];
    let sds = std::iter::repeat_n(one, size);
    cholesky(sds, coordinates, |row, _, entry| rows[row].push(entry));
    rows
}

/// The correlations below the diagonal.
pub fn correlations<T: Differentiable>(factor: &[Vec<T>]) -> impl Iterator<Item = T> {
    pairs(factor.len()).filter_map(|(row, column)| {
        let products = factor[row]
            .iter()
            .zip(&factor[column])
            .map(|(&a, &b)| a * b);
        products.reduce(Add::add)
    })
}

/// The same factor, from the correlations. It is not finite unless they are positive definite.
pub fn factor_of<T>(size: usize, one: T, correlations: &[T]) -> Vec<Vec<T>>
where
    T: Differentiable + Sub<Output = T> + Div<Output = T>,
{
    let (mut rows, mut correlations) = (Vec::<Vec<T>>::new(), correlations.iter());
    for _ in 0..size {
        let (mut row, mut unexplained) = (Vec::<T>::new(), one);
        for (above, &correlation) in rows.iter().zip(&mut correlations) {
            let own = (row.iter().zip(above)).fold(correlation, |rest, (&a, &b)| rest - a * b);
            let entry = own / above[row.len()];
            row.push(entry);
            unexplained = unexplained - entry * entry;
        }
        let root = unexplained.value().sqrt();
        row.push(unexplained.map(root, 0.5 / root));
        rows.push(row);
    }
    rows
}

/// The coordinates of correlations. Some are not finite unless the matrix is positive definite.
pub fn coordinates(size: usize, correlations: &[f64]) -> Vec<f64> {
    let rows = factor_of(size, 1.0, correlations);
    let partial = |(row, column): (usize, usize)| {
        let explained: f64 = rows[row][..column].iter().map(|x| x * x).sum();
        (rows[row][column] / (1.0 - explained).sqrt()).atanh()
    };
    pairs(size).map(partial).collect()
}
