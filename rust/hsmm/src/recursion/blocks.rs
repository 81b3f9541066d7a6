//! An array of wide numbers, in block floating point, so that vector instructions can work on it.

use super::kernels::LANES;
use crate::wide::{Wide, power_of_two};

/// Values stay within 2^±this of their block's scale, so products of two are normal floats.
const REACH: i64 = 470;

/// A stretch of values that share an exponent.
#[derive(Clone, Copy)]
pub struct Block {
    pub end: usize,
    pub exponent: i64,
}

#[derive(Default)]
pub struct BlockFloats {
    /// Padded, so that a kernel may load a whole vector at any index.
    values: Vec<f64>,
    block_of: Vec<u32>,
    blocks: Vec<Block>,
}

impl BlockFloats {
    /// Makes the array `length` zeros.
    pub fn reset(&mut self, length: usize) {
        self.values.clear();
        self.values.resize(length + LANES, 0.0);
        self.block_of.resize(length, 0);
        self.blocks.clear();
        self.blocks.push(Block {
            end: usize::MAX,
            exponent: 0,
        });
    }

    /// Stores a tidy number. Every index must be set, in order.
    #[inline(always)]
    pub fn set(&mut self, index: usize, number: Wide) {
        let mut last = self.blocks.len() - 1;
        let mut shift = number.exponent - self.blocks[last].exponent;
        if shift.abs() > REACH && !number.is_zero() {
            self.blocks[last].end = index;
            self.blocks.push(Block {
                end: usize::MAX,
                exponent: number.exponent,
            });
            (last, shift) = (last + 1, 0);
        }
        self.values[index] = number.mantissa * power_of_two(shift);
        self.block_of[index] = last as u32;
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Wide {
        Wide::scaled(self.values[index], self.block(index).exponent).tidy()
    }

    #[inline(always)]
    pub fn block(&self, index: usize) -> Block {
        self.blocks[self.block_of[index] as usize]
    }

    #[inline(always)]
    pub fn onward(&self, index: usize) -> &[f64] {
        &self.values[index..]
    }
}
