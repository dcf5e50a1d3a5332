//! One supervised step: the mean cross-entropy of a batch's replies, on the same learner as GRPO.

use std::time::Instant;

use rollout_policy::Policy;

use super::learner::Learner;
use super::metrics::Metrics;
use crate::algo::batch::TrainBatch;
use crate::events::Stopper;
use crate::tasks::examples::Examples;
use crate::{Error, Result};

/// The held-out examples that are computed between two looks at the stopper.
const HELD_OUT_BATCH: usize = 32;

/// `step` counts from 0.
pub(super) fn step(learner: &mut Learner, policy: &mut Policy, examples: &Examples, step: u64) -> Result<Metrics> {
    let started = Instant::now();
    let batch = TrainBatch::of_examples(examples.for_step(step));
    let tokens = batch.segments.iter().map(|segment| segment.tokens.ids.len()).sum();
    let update = learner.supervised_update(policy, step, batch)?;

    let mut metrics = Metrics::of_supervised_update(&update, tokens, examples.epochs(step + 1));
    metrics.set_seconds("step_time", started.elapsed());
    Ok(metrics)
}

/// The mean cross-entropy of the held-out replies' tokens. `None` if no example is held out.
pub(super) fn held_out_loss(
    learner: &mut Learner,
    policy: &mut Policy,
    examples: &Examples,
    stopper: &Stopper,
) -> Result<Option<f64>> {
    let mut loss = 0.0;
    let mut tokens = 0.0;
    for batch in examples.held_out.chunks(HELD_OUT_BATCH) {
        if stopper.is_stopped() {
            return Err(Error::Stopped);
        }
        let stats = learner.cross_entropy(policy, TrainBatch::of_examples(batch))?;
        loss += stats.loss();
        tokens += stats.tokens();
    }
    Ok((tokens > 0.0).then(|| loss / tokens))
}
