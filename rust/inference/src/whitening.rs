//! The change of coordinates that makes a posterior look like a standard normal.

use phenomolt_numerics::matrix::Matrix;

/// The map from whitened coordinates z to a model's own: centre + factor · z.
///
/// The factor is a dense block and then a diagonal, so that many coordinates need little memory.
pub struct Whitening {
    centre: Vec<f64>,
    block: Matrix,
    transposed: Matrix,
    diagonal: Vec<f64>,
}

impl Whitening {
    /// `block` is square and row-major, and covers the coordinates that `diagonal` leaves.
    pub fn new(centre: &[f64], block: &[f64], diagonal: &[f64]) -> Self {
        let size = centre.len() - diagonal.len();
        Self {
            centre: centre.to_vec(),
            block: Matrix::new(size, |row, column| block[row * size + column]),
            transposed: Matrix::new(size, |row, column| block[column * size + row]),
            diagonal: diagonal.to_vec(),
        }
    }

    fn multiply(&self, block: &Matrix, vector: &[f64], product: &mut [f64]) {
        let (head, tail) = product.split_at_mut(self.centre.len() - self.diagonal.len());
        block.multiply(vector, head);
        for ((entry, x), scale) in (tail.iter_mut().zip(&vector[head.len()..])).zip(&self.diagonal)
        {
            *entry = scale * x;
        }
    }

    /// Entries of `whitened` past the model's dimension are padding, and have no effect.
    pub fn restore_position(&self, whitened: &[f64], position: &mut [f64]) {
        self.multiply(&self.block, whitened, position);
        for (entry, centre) in position.iter_mut().zip(&self.centre) {
            *entry += centre;
        }
    }

    pub fn whiten_gradient(&self, gradient: &[f64], whitened: &mut [f64]) {
        whitened[gradient.len()..].fill(0.0);
        self.multiply(&self.transposed, gradient, whitened);
    }
}
