//! Rules for numerical integration.

use std::f64::consts::PI;

/// The nodes and weights of Gauss-Legendre quadrature on the interval from 0 to 1.
///
/// The nodes are the roots of a Legendre polynomial, found by Newton's method from their
/// asymptotic places (Abramowitz and Stegun 1964, 22.16.6 and 25.4.29).
pub fn gauss_legendre(count: usize) -> Vec<(f64, f64)> {
    let node = |index: usize| {
        let mut root = (PI * (index as f64 + 0.75) / (count as f64 + 0.5)).cos();
        for _ in 0..5 {
            let (value, slope) = legendre(count, root);
            root -= value / slope;
        }
        let slope = legendre(count, root).1;
        let weight = 1.0 / ((1.0 - root * root) * slope * slope);
        ((1.0 - root) / 2.0, weight)
    };
    (0..count).map(node).collect()
}

/// The polynomial of this degree and its derivative, by Bonnet's recursion.
fn legendre(degree: usize, x: f64) -> (f64, f64) {
    let (mut previous, mut value) = (0.0, 1.0);
    for n in (0..degree).map(|n| n as f64) {
        let next = ((2.0 * n + 1.0) * x * value - n * previous) / (n + 1.0);
        (previous, value) = (value, next);
    }
    let slope = degree as f64 * (x * value - previous) / (x * x - 1.0);
    (value, slope)
}

#[cfg(test)]
mod tests {
    use super::gauss_legendre;

    #[test]
    fn a_rule_integrates_every_power_below_twice_its_count() {
        for count in [1, 2, 3, 7, 30, 204] {
            let rule = gauss_legendre(count);
            for power in 0..2 * count as i32 {
                let sum: f64 = rule.iter().map(|(x, weight)| weight * x.powi(power)).sum();
                assert!((sum * f64::from(power + 1) - 1.0).abs() < 1e-11);
            }
        }
    }
}
