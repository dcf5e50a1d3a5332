//! One episode of an environment.

use std::sync::Arc;

use crate::{
    Ending, Failure, FailureKind, Grants, LogLine, Message, Opening, StopReason, Task, Turn, instance::Instance,
    runtime::InstanceUse, template::Template,
};

/// One instance of an environment, from `reset` to `finish`. Each call has the plugin's whole time limit.
/// After a trap or a limit, `step` and `finish` repeat that failure.
pub struct Episode {
    /// A failure if the plugin is no environment.
    template: Result<Arc<Template>, Failure>,
    grants: Grants,
    /// Those that the plugin names.
    columns: Vec<String>,
    seed: u64,
    instance: Option<Instance>,
}

impl Episode {
    pub(crate) fn new(template: Result<Arc<Template>, Failure>, grants: Grants, columns: &[String], seed: u64) -> Self {
        Self { template, grants, columns: columns.to_vec(), seed, instance: None }
    }

    /// Starts the episode in a fresh instance.
    pub fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        let seed = self.seed;
        let task = &*task.with_nested_columns(&self.columns);
        self.instance = None;
        let instance = Instance::new(&self.template.clone()?, &self.grants, seed, InstanceUse::ManyCalls)?;
        let opening = self.instance.insert(instance).call(async |store, linked, exports| {
            linked.environment.get()?.load(&mut *store, exports)?.call_reset(store, &task.into(), seed).await
        });
        opening??.try_into()
    }

    pub fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        let turn = self.started()?.call(async |store, linked, exports| {
            let guest = linked.environment.get()?.load(&mut *store, exports)?;
            guest.call_step(store, &reply.into(), stop_reason.as_str()).await
        });
        turn??.try_into()
    }

    pub fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        let ending = self.started()?.call(async |store, linked, exports| {
            linked.environment.get()?.load(&mut *store, exports)?.call_finish(store, stop_reason.as_str()).await
        });
        ending??.try_into()
    }

    /// What the plugin logged since this was last called. The limit on the log starts over.
    pub fn take_log(&mut self) -> Vec<LogLine> {
        self.instance.as_mut().map(Instance::take_log).unwrap_or_default()
    }

    fn started(&mut self) -> Result<&mut Instance, Failure> {
        self.instance.as_mut().ok_or_else(|| Failure::new(FailureKind::Config, "the episode has not been reset"))
    }
}
