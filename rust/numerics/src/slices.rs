//! Sums of products of slices of a table, and their derivatives.

use fearless_simd::{Level, dispatch, prelude::*};

/// Every row's length is a multiple of this.
pub const MULTIPLE: usize = 8;
/// So many slices are multiplied in one pass, after which the products are scaled up again.
const AT_ONCE: usize = 4;
/// Smaller shares of a sum are dropped, before they become subnormal and slow.
const NEGLIGIBLE: f64 = 1e-100;

/// Row `r` of the terms meets, for each offset, the table's entries from `offset + r·stride` on.
#[derive(Clone, Copy)]
pub struct Slices<'a> {
    pub offsets: &'a [usize],
    pub row_length: usize,
    pub stride: usize,
}

impl Slices<'_> {
    /// Fills `terms` with a multiple of the weights times all their slices.
    ///
    /// Returns the sum of `terms`, and the log of the sum that they would have unscaled.
    pub fn multiply(self, weights: &[f64], table: &[f64], terms: &mut [f64]) -> (f64, f64) {
        #[inline(always)]
        fn run<S: Simd>(
            simd: S,
            slices: Slices,
            weights: &[f64],
            table: &[f64],
            terms: &mut [f64],
        ) -> (f64, f64) {
            let (mut sum, mut log_scale) = (1.0_f64, 0.0);
            for (round, offsets) in slices.offsets.chunks(AT_ONCE).enumerate() {
                let some = Slices { offsets, ..slices };
                let source = (round == 0).then_some(weights);
                if round > 0 {
                    log_scale += sum.ln();
                }
                sum = match offsets.len() {
                    1 => some.pass::<S, 1>(simd, source, 1.0 / sum, table, terms),
                    2 => some.pass::<S, 2>(simd, source, 1.0 / sum, table, terms),
                    3 => some.pass::<S, 3>(simd, source, 1.0 / sum, table, terms),
                    _ => some.pass::<S, AT_ONCE>(simd, source, 1.0 / sum, table, terms),
                };
            }
            (sum, sum.ln() + log_scale)
        }
        assert!(self.row_length.is_multiple_of(MULTIPLE) && weights.len() == terms.len());
        dispatch!(Level::new(), simd => run(simd, self, weights, table, terms))
    }

    /// Multiplies `source` or, without one, `scale` times the terms so far.
    #[inline(always)]
    fn pass<S: Simd, const COUNT: usize>(
        self,
        simd: S,
        source: Option<&[f64]>,
        scale: f64,
        table: &[f64],
        terms: &mut [f64],
    ) -> f64 {
        let (width, length, zero) = (S::f64s::LEN, self.row_length, S::f64s::splat(simd, 0.0));
        let mut total = zero;
        for (row, terms) in terms.chunks_exact_mut(length).enumerate() {
            let mut factors = [&table[..0]; COUNT];
            for (factor, offset) in factors.iter_mut().zip(self.offsets) {
                *factor = &table[offset + row * self.stride..][..length];
            }
            let (source, mut sum) = (source.map(|all| &all[row * length..][..length]), zero);
            for chunk in 0..length / width {
                let span = || chunk * width..(chunk + 1) * width;
                let mut product = match source {
                    Some(weights) => S::f64s::from_slice(simd, &weights[span()]),
                    None => {
                        let scaled = S::f64s::from_slice(simd, &terms[span()]) * scale;
                        scaled.simd_gt(NEGLIGIBLE).select(scaled, zero)
                    }
                };
                for factor in factors {
                    product *= S::f64s::from_slice(simd, &factor[span()]);
                }
                product.store_slice(&mut terms[span()]);
                sum += product;
            }
            total += sum;
        }
        total.reduce_sum()
    }

    /// Adds `factor` times the terms to `by_weight`, and to each of their slices of `by_table`.
    pub fn hand_back(
        self,
        factor: f64,
        terms: &[f64],
        by_weight: &mut [f64],
        by_table: &mut [f64],
    ) {
        #[inline(always)]
        fn add<S: Simd>(simd: S, factor: f64, terms: &[f64], totals: &mut [f64]) {
            let width = S::f64s::LEN;
            for (terms, totals) in terms
                .chunks_exact(width)
                .zip(totals.chunks_exact_mut(width))
            {
                let before = S::f64s::from_slice(simd, totals);
                (S::f64s::from_slice(simd, terms).mul_add(factor, before)).store_slice(totals);
            }
        }
        #[inline(always)]
        fn run<S: Simd>(simd: S, slices: Slices, factor: f64, terms: &[f64], to: [&mut [f64]; 2]) {
            let [by_weight, by_table] = to;
            add(simd, factor, terms, by_weight);
            for offset in slices.offsets {
                for (row, terms) in terms.chunks_exact(slices.row_length).enumerate() {
                    let totals = &mut by_table[offset + row * slices.stride..][..terms.len()];
                    add(simd, factor, terms, totals);
                }
            }
        }
        dispatch!(Level::new(), simd => run(simd, self, factor, terms, [by_weight, by_table]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::Slices;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn results_match_loops(
            offsets in vec(0..14_usize, 1..12),
            weights in vec(0.0..1.0_f64, 32),
            table in vec(0.01..2.0_f64, 60),
        ) {
            let slices = Slices { offsets: &offsets, row_length: 16, stride: 30 };
            let places = |at: usize| offsets.iter().map(move |offset| offset + at / 16 * 30 + at % 16);
            let product = |at: usize| weights[at] * places(at).map(|x| table[x]).product::<f64>();
            let whole: f64 = (0..32).map(product).sum();
            let mut terms = vec![0.0; 32];
            let (sum, log) = slices.multiply(&weights, &table, &mut terms);
            prop_assert!((log - whole.ln()).abs() < 1e-12);

            let (mut by_weight, mut by_table) = (vec![0.0; 32], vec![0.0; 60]);
            slices.hand_back(1.0 / sum, &terms, &mut by_weight, &mut by_table);
            for (at, share) in by_weight.into_iter().enumerate() {
                prop_assert!((share - product(at) / whole).abs() < 1e-12);
                places(at).for_each(|place| by_table[place] -= product(at) / whole);
            }
            prop_assert!(by_table.iter().all(|rest| rest.abs() < 1e-12));
        }
    }
}
