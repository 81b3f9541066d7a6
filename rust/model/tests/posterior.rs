//! Priors against their textbook densities, and gradients against finite differences.

use std::sync::Arc;

use phenomolt_model::{
    Difference, Effect, Group, Layout, Link, Posterior, Prior, Scalar, Simplex, Support, Walls,
    correlation,
};
use phenomolt_numerics::Density;
use phenomolt_numerics::tape::Tape;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A log-likelihood of `strength` times the sum of the parameters' sines.
struct Waves {
    count: usize,
    strength: f64,
}

impl Density for Waves {
    type Workspace = ();

    fn dimension(&self) -> usize {
        self.count
    }

    fn workspace(&self) {}

    fn log_density(&self, parameters: &[f64], gradient: &mut [f64], _: &mut ()) -> f64 {
        for (slope, x) in gradient.iter_mut().zip(parameters) {
            *slope = self.strength * x.cos();
        }
        self.strength * parameters.iter().map(|x| x.sin()).sum::<f64>()
    }
}

const REAL: Support = Support::Real {
    centre: 0.0,
    scale: 1.0,
};

fn scalar(parameter: usize, support: Support, prior: Prior, link: Link) -> Scalar {
    Scalar {
        parameter,
        support,
        prior,
        link,
        walls: None,
        is_penalty: false,
    }
}

fn evaluate(layout: &Layout, strength: f64, position: &[f64]) -> (f64, Vec<f64>) {
    let count = layout.parameter_count;
    let likelihood = Arc::new(Waves { count, strength });
    let posterior = Posterior::new(likelihood, Arc::new(layout.clone())).unwrap();
    let mut gradient = vec![0.0; position.len()];
    let value = posterior.log_density(position, &mut gradient, &mut posterior.workspace());
    (value, gradient)
}

fn constrain(layout: &Layout, position: &[f64]) -> Vec<f64> {
    let mut parameters = vec![0.0; layout.parameter_count];
    layout.constrain(position, &mut Tape::default(), &mut parameters);
    parameters
}

/// The prior mean of a function of the first parameter, where there is one coordinate.
fn prior_mean(layout: &Layout, of: impl Fn(f64) -> f64) -> f64 {
    let grid = (-3000..=3000).map(|step| [f64::from(step) / 100.0]);
    let (mass, moment) = grid.fold((0.0, 0.0), |(mass, moment), position| {
        let weight = evaluate(layout, 0.0, &position).0.exp();
        let value = of(constrain(layout, &position)[0]);
        (mass + weight, moment + weight * value)
    });
    moment / mass
}

fn alone(scalar: Scalar) -> Layout {
    Layout {
        parameter_count: 1,
        scalars: vec![scalar],
        bayesian: true,
        ..Layout::default()
    }
}

fn everything() -> Layout {
    let bell = Prior::Normal { mean: 0.3, sd: 2.0 };
    let effect = |sd, first| Effect {
        sd: scalar(sd, Support::Spread { knee: 0.5 }, bell, Link::Identity),
        first,
        information: vec![0.5, 3.0],
        fixed_effect: Some(0),
    };
    let walls = Some(Walls {
        lower: -0.5,
        upper: 0.5,
        scale: 4.0,
    });
    let scaled = Support::Real {
        centre: 1.0,
        scale: 3.0,
    };
    Layout {
        parameter_count: 22,
        scalars: vec![
            Scalar {
                walls,
                ..scalar(0, scaled, bell, Link::Identity)
            },
            scalar(1, Support::Below(1.0), bell, Link::Log),
            scalar(2, Support::Above(-1.0), bell, Link::Logit),
            scalar(3, REAL, bell, Link::Atanh),
            scalar(4, Support::Fixed(2.0), Prior::Flat, Link::Identity),
        ],
        polar: None,
        cuts: vec![5, 6],
        simplices: vec![Simplex {
            entries: vec![8, 7, 9],
            concentrations: vec![1.0, 0.5, 3.0],
            total: 0.8,
        }],
        groups: vec![Group {
            effects: vec![effect(10, 16), effect(11, 18), effect(12, 20)],
            correlations: vec![13, 14, 15],
            is_integrated: false,
        }],
        differences: vec![Difference {
            between: [Some(1), None],
            prior: bell,
        }],
        bayesian: true,
    }
}

#[test]
fn priors_are_about_the_quantity_behind_the_link() {
    let mean =
        |link, prior, of: fn(f64) -> f64| prior_mean(&alone(scalar(0, REAL, prior, link)), of);
    let half_normal = mean(Link::Log, Prior::Normal { mean: 0.0, sd: 2.0 }, f64::exp);
    assert!((half_normal - 2.0 * (2.0 / std::f64::consts::PI).sqrt()).abs() < 1e-6);
    let share_squared = mean(Link::Logit, Prior::Flat, |x| (1.0 + (-x).exp()).powi(-2));
    assert!((share_squared - 1.0 / 3.0).abs() < 1e-6);
    let correlation_squared = mean(Link::Atanh, Prior::Flat, |x| x.tanh().powi(2));
    assert!((correlation_squared - 1.0 / 3.0).abs() < 1e-6);
}

#[test]
fn a_simplex_of_two_is_a_beta() {
    let layout = Layout {
        parameter_count: 2,
        simplices: vec![Simplex {
            entries: vec![0, 1],
            concentrations: vec![2.0, 6.0],
            total: 0.5,
        }],
        bayesian: true,
        ..Layout::default()
    };
    assert!((prior_mean(&layout, f64::exp) - 0.5 * 2.0 / 8.0).abs() < 1e-9);
}

#[test]
fn far_beyond_a_wall_is_impossible_with_or_without_priors() {
    let mut layout = alone(scalar(0, REAL, Prior::Flat, Link::Identity));
    layout.scalars[0].walls = Some(Walls {
        lower: 0.0,
        upper: f64::INFINITY,
        scale: 1.0,
    });
    assert!((evaluate(&layout, 0.0, &[-0.2]).0 + 0.5).abs() < 1e-12);
    for bayesian in [true, false] {
        layout.bayesian = bayesian;
        assert_eq!(
            evaluate(&layout, 1.0, &[-3.0]),
            (f64::NEG_INFINITY, vec![0.0])
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(40) })]

    #[test]
    fn gradient_matches_finite_differences(position in prop::collection::vec(-1.0..1.0, 20)) {
        let layout = everything();
        prop_assert_eq!(layout.parameters_by_coordinate().count(), layout.dimension());
        let (_, gradient) = evaluate(&layout, 1.0, &position);
        for (axis, slope) in gradient.iter().enumerate() {
            let [above, below] = [1e-6, -1e-6].map(|step| {
                let mut moved = position.clone();
                moved[axis] += step;
                evaluate(&layout, 1.0, &moved).0
            });
            prop_assert!((slope - (above - below) / 2e-6).abs() < 1e-5 * (1.0 + slope.abs()));
        }
    }

    #[test]
    fn positions_survive_the_way_back(position in prop::collection::vec(-2.0..2.0, everything().dimension())) {
        let layout = everything();
        let back = layout.unconstrain(&constrain(&layout, &position));
        prop_assert!(back.iter().zip(&position).all(|(a, b)| (a - b).abs() < 1e-9));
    }

    #[test]
    fn partial_correlations_follow_the_textbook(given in prop::collection::vec(-2.0..2.0_f64, 3)) {
        let found: Vec<f64> = correlation::correlations(&correlation::factor(3, 1.0, &given)).collect();
        let [a, b, partial] = [0, 1, 2].map(|pair| given[pair].tanh());
        let expected = [a, b, a * b + partial * ((1.0 - a * a) * (1.0 - b * b)).sqrt()];
        prop_assert!(found.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-12));
        let back = correlation::coordinates(3, &found);
        prop_assert!(back.iter().zip(&given).all(|(x, y)| (x - y).abs() < 1e-9));
    }
}
