//! A model as the density that the shared `Posterior` takes.

use std::sync::Arc;

use phenomolt_numerics::Density;

use crate::hsmm::{Hsmm, Workspace};

/// The log-likelihood by coordinates, with each log probability taken as free.
pub struct Likelihood {
    pub model: Arc<Hsmm>,
    /// Whether to add the channels' barriers, which are the part of the prior that keeps a
    /// covariance off its floor.
    pub with_barriers: bool,
}

impl Density for Likelihood {
    type Workspace = Workspace;

    fn dimension(&self) -> usize {
        self.model.size()
    }

    fn workspace(&self) -> Workspace {
        Workspace::default()
    }

    fn log_density(&self, coordinates: &[f64], gradient: &mut [f64], work: &mut Workspace) -> f64 {
        let model = &*self.model;
        let Ok(mut value) = model.expect(coordinates, work) else {
            gradient.fill(0.0);
            return f64::NEG_INFINITY;
        };
        // By Fisher's identity, the gradient is that of the expected complete log-likelihood.
        gradient[model.spans.initial()].copy_from_slice(&work.counts.initial);
        gradient[model.spans.transitions()].copy_from_slice(&work.counts.transitions);
        for (state, sojourn, span) in model.sojourn_blocks() {
            let (own, slopes) = (&coordinates[span.clone()], &mut gradient[span]);
            sojourn.expected(own, &work.counts.stays[state], slopes, &mut work.sojourn);
        }
        for (state, channel, span) in model.channel_blocks() {
            let (own, slopes) = (&coordinates[span.clone()], &mut gradient[span]);
            channel.statistics(&work.occupancy[state], &mut work.statistics);
            channel.expected(own, &work.statistics, slopes, &mut work.channel);
            if self.with_barriers {
                value += channel.barrier(own, slopes, &mut work.channel);
            }
        }
        value
    }
}
