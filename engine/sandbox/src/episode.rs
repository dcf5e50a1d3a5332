//! One episode of an environment.

use std::sync::Arc;

use crate::{
    Ending, Failure, FailureKind, Grants, LogLine, Message, Opening, StopReason, Task, Turn,
    guest::{Guest, Program},
    runtime::InstanceUse,
};

/// One instance of an environment, from `reset` to `finish`. Each call has the plugin's whole time limit.
/// After a trap or a limit, `step` and `finish` repeat that failure.
pub struct Episode {
    /// A failure if the plugin is no environment.
    program: Result<Arc<dyn Program>, Failure>,
    grants: Grants,
    /// Those that the plugin names.
    columns: Vec<String>,
    seed: u64,
    instance: Option<Box<dyn Guest>>,
}

impl Episode {
    pub(crate) fn new(
        program: Result<Arc<dyn Program>, Failure>,
        grants: Grants,
        columns: &[String],
        seed: u64,
    ) -> Self {
        Self { program, grants, columns: columns.to_vec(), seed, instance: None }
    }

    /// Starts the episode in a fresh instance.
    pub fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        let seed = self.seed;
        let task = &*task.with_nested_columns(&self.columns);
        self.instance = None;
        let instance = self.program.clone()?.start(&self.grants, seed, InstanceUse::Episode)?;
        self.instance.insert(instance).reset(&task.into(), seed)??.try_into()
    }

    pub fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        self.started()?.step(&reply.into(), stop_reason.as_str())??.try_into()
    }

    pub fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        self.started()?.finish(stop_reason.as_str())??.try_into()
    }

    /// What the plugin logged since this was last called. The limit on the log starts over.
    pub fn take_log(&mut self) -> Vec<LogLine> {
        self.instance.as_mut().map(|instance| instance.take_log()).unwrap_or_default()
    }

    fn started(&mut self) -> Result<&mut Box<dyn Guest>, Failure> {
        self.instance.as_mut().ok_or_else(|| Failure::new(FailureKind::Config, "the episode has not been reset"))
    }
}
