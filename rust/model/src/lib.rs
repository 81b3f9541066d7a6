//! What every model shares.
//!
//! A likelihood is a `Density` of a vector of parameters. A [`Layout`] says how unconstrained
//! coordinates become those parameters and what their priors are, and a [`Posterior`] joins the
//! two into the density that optimisers and samplers see.

pub mod correlation;
mod groups;
mod layout;
mod posterior;
mod predictor;
mod prior;
mod simplex;
mod support;

pub use groups::{Effect, Group};
pub use layout::{Difference, Layout, Scalar};
pub use posterior::Posterior;
pub use predictor::Predictor;
pub use prior::{Link, Prior, Walls};
pub use simplex::Simplex;
pub use support::Support;

/// A description that contradicts itself. Python checks users' input before it gets this far.
#[derive(Debug, thiserror::Error)]
#[error("inconsistent model: {0}")]
pub struct ModelError(pub &'static str);

pub fn require(holds: bool, otherwise: &'static str) -> Result<(), ModelError> {
    holds.then_some(()).ok_or(ModelError(otherwise))
}
