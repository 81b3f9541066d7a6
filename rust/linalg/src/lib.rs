//! Linear algebra on plain slices, by faer. Dense matrices are square and row-major.
//!
//! faer's routines are generic, and slow to compile. This crate compiles them once for all.

pub mod sparse;

use faer::linalg::matmul::matmul;
use faer::linalg::solvers::Solve;
use faer::{Accum, ColMut, ColRef, MatMut, MatRef, Par, Side};

fn square(matrix: &[f64], size: usize) -> MatRef<'_, f64> {
    MatRef::from_row_major_slice(matrix, size, size)
}

/// The product of a matrix and a vector.
pub fn multiply(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    let mut product = vec![0.0; vector.len()];
    matmul(
        ColMut::from_slice_mut(&mut product).as_mat_mut(),
        Accum::Replace,
        square(matrix, vector.len()),
        ColRef::from_slice(vector).as_mat(),
        1.0,
        Par::Seq,
    );
    product
}

/// Adds `factor · left · rightᵀ` to `matrix`.
pub fn add_outer_product(matrix: &mut [f64], factor: f64, left: &[f64], right: &[f64]) {
    matmul(
        MatMut::from_row_major_slice_mut(matrix, left.len(), right.len()),
        Accum::Add,
        ColRef::from_slice(left).as_mat(),
        ColRef::from_slice(right).as_mat().transpose(),
        factor,
        Par::Seq,
    );
}

/// Solves `matrix · x = right`, unless the matrix is not positive definite. Only its lower triangle
/// is read.
pub fn solve_positive(matrix: &[f64], right: &[f64]) -> Option<Vec<f64>> {
    let cholesky = square(matrix, right.len()).llt(Side::Lower).ok()?;
    let mut solution = right.to_vec();
    cholesky.solve_in_place(ColMut::from_slice_mut(&mut solution).as_mat_mut());
    Some(solution)
}

pub struct Eigen {
    /// In ascending order.
    pub values: Vec<f64>,
    /// A matrix with the eigenvector of each value as a column.
    pub vectors: Vec<f64>,
}

/// Of a symmetric matrix, unless it is not finite. Only its lower triangle is read.
pub fn symmetric_eigen(matrix: &[f64], size: usize) -> Option<Eigen> {
    let found = square(matrix, size).self_adjoint_eigen(Side::Lower).ok()?;
    let values: Vec<f64> = found.S().column_vector().iter().copied().collect();
    let rows = found.U().row_iter();
    values.iter().all(|value| value.is_finite()).then(|| Eigen {
        values,
        vectors: rows.flat_map(|row| row.iter().copied()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn looped_product(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
        let entry = |row: &[f64]| row.iter().zip(vector).map(|(a, b)| a * b).sum();
        matrix.chunks(vector.len()).map(entry).collect()
    }

    fn are_close(left: &[f64], right: &[f64]) -> bool {
        left.len() == right.len() && left.iter().zip(right).all(|(a, b)| (a - b).abs() < 1e-9)
    }

    #[test]
    fn unsuitable_matrices_give_nothing() {
        assert!(solve_positive(&[1.0, 2.0, 2.0, 1.0], &[1.0; 2]).is_none());
        assert!(solve_positive(&[f64::NAN; 4], &[1.0; 2]).is_none());
        assert!(symmetric_eigen(&[f64::NAN; 4], 2).is_none());
    }

    #[test]
    fn a_matrix_may_be_empty() {
        assert!(multiply(&[], &[]).is_empty());
        assert_eq!(solve_positive(&[], &[]), Some(Vec::new()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn results_satisfy_their_definitions(size in 1..9_usize, entries in vec(-2.0..2.0, 80)) {
            let (left, right) = (&entries[64..][..size], &entries[72..][..size]);
            let cells = || (0..size * size).map(|cell| (cell / size, cell % size));
            let mut matrix = entries[..size * size].to_vec();
            add_outer_product(&mut matrix, 0.5, left, right);
            let looped = cells().map(|(i, j)| entries[i * size + j] + 0.5 * left[i] * right[j]);
            prop_assert!(are_close(&matrix, &looped.collect::<Vec<_>>()));
            prop_assert!(are_close(&multiply(&matrix, right), &looped_product(&matrix, right)));

            let positive: Vec<f64> = cells()
                .map(|(i, j)| left[i] * left[j] + right[i] * right[j] + f64::from(i == j))
                .collect();
            let solution = solve_positive(&positive, &entries[..size]).unwrap();
            prop_assert!(are_close(&looped_product(&positive, &solution), &entries[..size]));

            let Eigen { values, vectors } = symmetric_eigen(&positive, size).unwrap();
            let rebuilt = cells().map(|(i, j)| {
                (0..size).map(|k| vectors[i * size + k] * values[k] * vectors[j * size + k]).sum()
            });
            prop_assert!(are_close(&positive, &rebuilt.collect::<Vec<_>>()));
        }
    }
}
