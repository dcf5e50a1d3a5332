//! What the learner is given: tokens, masks and advantages, with nothing of tasks or rewards.

use std::ops::Range;

use rollout_policy::Sequence;
use serde::{Deserialize, Serialize};

use crate::config::LossSettings;
use crate::types::{Group, Segment, Trajectory};

/// The trajectories of some of a step's groups.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct TrainBatch {
    /// All of them, also those without a gradient, since they count in the loss's divisor.
    pub trajectories: Vec<TrainTrajectory>,
    /// Only those that have a gradient.
    pub segments: Vec<TrainSegment>,
    /// How many consecutive slots of the step make one prefix tree. `None` is all.
    pub slots_per_tree: Option<usize>,
    pub loss: LossKind,
}

/// What is computed of a batch.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub(crate) enum LossKind {
    #[default]
    PolicyGradient,
    /// Minus each trained token's log-prob.
    CrossEntropy,
    /// The same with no dropout and no gradient.
    HeldOutCrossEntropy,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct TrainTrajectory {
    /// Its group's slot in the step.
    pub group: usize,
    pub advantage: f64,
    /// How many tokens the loss covers: 0 if it is masked.
    pub tokens: usize,
    /// Its range in [`TrainBatch::segments`].
    pub segments: Range<usize>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct TrainSegment {
    pub tokens: Segment,
    /// An index into [`TrainBatch::trajectories`].
    pub trajectory: usize,
}

impl TrainBatch {
    /// The groups fill the slots of the step from `first_slot` on. `advantages` has one for each trajectory of each
    /// group.
    pub fn new(first_slot: usize, groups: &[Group], advantages: &[Vec<f64>], loss: &LossSettings) -> Self {
        let mut batch = Self::default();
        for ((group, advantages), slot) in groups.iter().zip(advantages).zip(first_slot..) {
            for (trajectory, &advantage) in group.trajectories.iter().zip(advantages) {
                let tokens = trained_tokens(trajectory, loss);
                // With no advantage and no KL term there is no gradient, so both passes are skipped.
                let has_gradient = tokens > 0 && (advantage != 0.0 || loss.beta != 0.0);
                let replies =
                    trajectory.segments.iter().filter(|segment| has_gradient && !segment.log_probs.is_empty());
                batch.push(TrainTrajectory { group: slot, advantage, tokens, segments: 0..0 }, replies);
            }
        }
        batch
    }

    /// Each supervised example fills a slot.
    pub fn of_examples<'a>(examples: impl IntoIterator<Item = &'a Vec<Segment>>) -> Self {
        let mut batch = Self { loss: LossKind::CrossEntropy, ..Self::default() };
        for (group, segments) in examples.into_iter().enumerate() {
            let tokens = segments.iter().flat_map(|segment| &segment.mask).filter(|&&is_trained| is_trained).count();
            batch.push(TrainTrajectory { group, advantage: 0.0, tokens, segments: 0..0 }, segments.iter());
        }
        batch
    }

    /// The groups whose slot in the step is wanted.
    pub fn shard(&self, is_wanted: impl Fn(usize) -> bool) -> Self {
        let mut shard = Self { slots_per_tree: self.slots_per_tree, loss: self.loss, ..Self::default() };
        for trajectory in self.trajectories.iter().filter(|trajectory| is_wanted(trajectory.group)) {
            let segments = self.segments[trajectory.segments.clone()].iter();
            shard.push(trajectory.clone(), segments.map(|segment| &segment.tokens));
        }
        shard
    }

    /// The segments of each prefix tree.
    pub fn trees(&self) -> Vec<Range<usize>> {
        let tree_of = |segment: usize| self.slots_per_tree.map(|slots| self.group_of(segment) / slots);
        let segments = Vec::from_iter(0..self.segments.len());
        segments.chunk_by(|&a, &b| tree_of(a) == tree_of(b)).map(|run| run[0]..run[0] + run.len()).collect()
    }

    /// The slot in the step of a segment's group.
    pub fn group_of(&self, segment: usize) -> usize {
        self.trajectories[self.segments[segment].trajectory].group
    }

    fn push<'a>(&mut self, trajectory: TrainTrajectory, segments: impl Iterator<Item = &'a Segment>) {
        let first = self.segments.len();
        let index = self.trajectories.len();
        self.segments.extend(segments.map(|segment| TrainSegment { tokens: segment.clone(), trajectory: index }));
        self.trajectories.push(TrainTrajectory { segments: first..self.segments.len(), ..trajectory });
    }
}

/// How many of a trajectory's tokens the loss covers.
pub(crate) fn trained_tokens(trajectory: &Trajectory, loss: &LossSettings) -> usize {
    if loss.mask_truncated_completions && trajectory.truncated { 0 } else { trajectory.sampled_tokens() }
}

impl TrainSegment {
    pub fn sequence(&self) -> Sequence<'_> {
        Sequence { tokens: &self.tokens.ids, mask: &self.tokens.mask }
    }
}
