//! Numbers that carry a derivative, so that each small formula is written once.

use std::ops::{Add, Div, Mul, Neg, Sub};

use phenomolt_model::correlation::Differentiable;

#[derive(Clone, Copy, Debug, Default)]
pub struct Dual {
    pub value: f64,
    pub slope: f64,
}

/// The derivative of ln Γ, for positive arguments.
pub fn digamma(mut x: f64) -> f64 {
    let mut shifted = 0.0;
    while x < 10.0 {
        shifted -= 1.0 / x;
        x += 1.0;
    }
    let square = 1.0 / (x * x);
    let series = [
        1.0 / 132.0,
        -1.0 / 240.0,
        1.0 / 252.0,
        -1.0 / 120.0,
        1.0 / 12.0,
    ];
    shifted + x.ln() - 0.5 / x - series.iter().fold(0.0, |sum, term| (sum + term) * square)
}

/// These values without slopes, in `buffer`.
pub fn constants<'a>(values: &[f64], buffer: &'a mut Vec<Dual>) -> &'a mut [Dual] {
    buffer.clear();
    buffer.extend(values.iter().copied().map(Dual::from));
    buffer
}

/// The value of `function` at `point`; its gradient is written, one pass for each entry.
pub fn differentiate(
    point: &[f64],
    gradient: &mut [f64],
    buffer: &mut Vec<Dual>,
    mut function: impl FnMut(&[Dual]) -> Dual,
) -> f64 {
    let arguments = constants(point, buffer);
    let mut value = 0.0;
    for (index, slope) in gradient.iter_mut().enumerate() {
        arguments[index].slope = 1.0;
        let result = function(arguments);
        arguments[index].slope = 0.0;
        (value, *slope) = (result.value, result.slope);
    }
    value
}

impl Differentiable for Dual {
    fn value(self) -> f64 {
        self.value
    }

    fn map(self, value: f64, derivative: f64) -> Self {
        self.through(value, || derivative)
    }
}

impl Dual {
    fn through(self, value: f64, derivative: impl FnOnce() -> f64) -> Self {
        let slope = if self.slope == 0.0 {
            0.0
        } else {
            self.slope * derivative()
        };
        Self { value, slope }
    }

    pub fn exp(self) -> Self {
        let value = self.value.exp();
        self.through(value, || value)
    }

    pub fn ln(self) -> Self {
        self.through(self.value.ln(), || 1.0 / self.value)
    }

    pub fn sin(self) -> Self {
        self.through(self.value.sin(), || self.value.cos())
    }

    pub fn cos(self) -> Self {
        self.through(self.value.cos(), || -self.value.sin())
    }

    pub fn ln_gamma(self) -> Self {
        self.through(libm::lgamma(self.value), || digamma(self.value))
    }

    /// ln of the probability whose log odds this is.
    pub fn ln_logistic(self) -> Self {
        let value = self.value.min(0.0) - (-self.value.abs()).exp().ln_1p();
        self.through(value, || 1.0 / (1.0 + self.value.exp()))
    }
}

impl From<f64> for Dual {
    fn from(value: f64) -> Self {
        Self { value, slope: 0.0 }
    }
}

impl Neg for Dual {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            value: -self.value,
            slope: -self.slope,
        }
    }
}

impl<T: Into<Dual>> Add<T> for Dual {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other = other.into();
        Self {
            value: self.value + other.value,
            slope: self.slope + other.slope,
        }
    }
}

impl<T: Into<Dual>> Sub<T> for Dual {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.add(other.into().neg())
    }
}

impl<T: Into<Dual>> Mul<T> for Dual {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        let slope = self.slope * other.value + self.value * other.slope;
        Self {
            value: self.value * other.value,
            slope,
        }
    }
}

impl<T: Into<Dual>> Div<T> for Dual {
    type Output = Self;

    fn div(self, other: T) -> Self {
        let other = other.into();
        let value = self.value / other.value;
        Self {
            value,
            slope: (self.slope - value * other.slope) / other.value,
        }
    }
}

impl std::iter::Sum for Dual {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), Add::add)
    }
}
