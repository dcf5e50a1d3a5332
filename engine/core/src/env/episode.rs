//! The episode loop: an environment and an agent take turns.

use std::collections::BTreeMap;

use crate::Result;
#[cfg(feature = "train")]
use crate::types::JsonObject;
use crate::types::{
    Ending, Environment, Failure, FailureKind, Message, Opening, Outcome, Score, StopReason, Task, Turn,
};

/// What the environment shows the agent.
#[derive(Clone, Debug)]
pub enum Observation {
    /// The first one.
    Opening(Opening),
    /// The answer to a reply.
    Turn(Turn),
}

/// What the agent does about it.
#[derive(Clone, Debug)]
pub enum Action {
    /// The stop reason tells whether the reply was cut off.
    Reply(Message, StopReason),
    /// The last turn was `done`, or the agent is at one of its limits.
    Finish(StopReason),
}

/// What came of [`run_episode`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EpisodeResult {
    /// The return as a score, with the metrics and the log.
    pub outcome: Outcome,
    /// `None` if the episode failed.
    pub ending: Option<Ending>,
}

impl EpisodeResult {
    pub(crate) fn failed(failure: Failure) -> Self {
        Self { outcome: Outcome::new(Err(failure)), ending: None }
    }

    /// What reward functions get to see of the environment's last state.
    #[cfg(feature = "train")]
    pub(crate) fn state(&self) -> JsonObject {
        self.ending.as_ref().map(|ending| ending.state.clone()).unwrap_or_default()
    }
}

/// Plays one episode. The `agent` is the policy, a script or a made-up reply. Its failure is the episode's.
///
/// The agent decides when to [finish](Action::Finish), which it must do after a turn that is `done`.
pub fn run_episode(
    environment: &mut dyn Environment,
    task: &Task,
    agent: impl FnMut(Observation) -> Result<Action, Failure>,
) -> EpisodeResult {
    let mut result = match take_turns(environment, task, agent) {
        Ok((score, ending)) => EpisodeResult { outcome: Outcome::new(Ok(score)), ending: Some(ending) },
        Err(failure) => EpisodeResult::failed(failure),
    };
    result.outcome.log = environment.take_log();
    result
}

fn take_turns(
    environment: &mut dyn Environment,
    task: &Task,
    mut agent: impl FnMut(Observation) -> Result<Action, Failure>,
) -> Result<(Score, Ending), Failure> {
    let mut episode_return = EpisodeReturn::default();
    let mut observation = Observation::Opening(environment.reset(task)?);
    loop {
        match agent(observation)? {
            Action::Reply(message, stop_reason) => {
                let turn = environment.step(&message, stop_reason)?;
                episode_return.add(&turn);
                observation = Observation::Turn(turn);
            }
            Action::Finish(stop_reason) => {
                let ending = environment.finish(stop_reason)?;
                return Ok((episode_return.into_score(&ending)?, ending));
            }
        }
    }
}

/// The rewards and metrics of the turns so far.
#[derive(Default)]
pub(crate) struct EpisodeReturn {
    reward: f64,
    turns: usize,
    metrics: BTreeMap<String, Vec<f64>>,
}

impl EpisodeReturn {
    pub fn add(&mut self, turn: &Turn) {
        self.reward += turn.reward;
        self.turns += 1;
        for (name, value) in &turn.metrics {
            self.metrics.entry(name.clone()).or_default().push(*value);
        }
    }

    #[cfg(feature = "train")]
    pub fn turns(&self) -> usize {
        self.turns
    }

    #[cfg(feature = "train")]
    pub fn reward(&self) -> f64 {
        self.reward
    }

    /// The return of the whole episode.
    pub fn total(&self, ending: &Ending) -> Result<f64, Failure> {
        let total = self.reward + ending.reward;
        if !total.is_finite() {
            return Err(Failure::new(FailureKind::Invalid, "its rewards add up to no finite number"));
        }
        Ok(total)
    }

    /// A metric is the ending's, or else the mean over the turns that gave it.
    fn into_score(self, ending: &Ending) -> Result<Score, Failure> {
        let total = self.total(ending)?;
        let mean = |values: Vec<f64>| values.iter().map(|value| value / values.len() as f64).sum();
        let mut metrics = BTreeMap::from([("turns".to_owned(), self.turns as f64)]);
        metrics.extend(self.metrics.into_iter().map(|(name, values)| (name, mean(values))));
        metrics.extend(ending.metrics.iter().cloned());
        let mut score = Score::new(total);
        score.metrics.extend(metrics);
        Ok(score)
    }
}
