//! One loaded plugin and its calls.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{
    Episode, Failure, FailureKind, Grants, Info, LoadError, Message, Outcome, Rollout, Score, Split, Task,
    bindings::invalid,
    guest::{Guest, Program},
    runtime::InstanceUse,
};

/// A plugin's code with its configuration, limits and grants. Every call blocks the calling thread and gets a fresh
/// instance, unless the plugin is reusable. Any number of threads may call at once.
pub struct Plugin {
    program: Arc<dyn Program>,
    grants: Grants,
    info: Info,
    /// A reusable plugin's instances between calls.
    idle: Mutex<Vec<Box<dyn Guest>>>,
}

impl Plugin {
    pub(crate) fn new(program: Arc<dyn Program>, grants: Grants) -> Result<Self, LoadError> {
        let info = Arc::clone(&program).describe()?;
        if !(info.is_reward() || info.is_environment() || info.brings_tasks()) {
            return Err(LoadError::ProvidesNothing);
        }
        grants.cover(&info.needs)?;
        let plugin = Self { program, grants, info, idle: Mutex::default() };
        // A refused configuration or a mistyped export should show at load, and not as a failure of every call.
        plugin.instance(0, InstanceUse::OneCall).map_err(LoadError::Start)?.try_out(&plugin.info)?;
        Ok(plugin)
    }

    /// The SHA-256 of the bytes that it was loaded from, in hex.
    pub fn sha256(&self) -> &str {
        self.program.sha256()
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Gives an outcome per rollout: from a call each, or from one for all if the plugin is groupwise.
    pub fn evaluate(&self, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
        if !self.info.is_reward() {
            return vec![Outcome::new(Err(not_provided("reward"))); rollouts.len()];
        }
        let task = &*task.with_nested_columns(&self.info.columns);
        let per_call = if self.info.is_groupwise() { rollouts.len().max(1) } else { 1 };
        let one_call = |rollouts: &[Rollout]| {
            let outcomes = if self.info.is_reusable() {
                self.evaluate_reusing(task, rollouts)
            } else {
                self.instance(rollouts[0].seed, InstanceUse::OneCall)
                    .map(|mut fresh| evaluate(&mut *fresh, None, task, rollouts))
            };
            outcomes.unwrap_or_else(|failure| vec![Outcome::new(Err(failure)); rollouts.len()])
        };
        rollouts.chunks(per_call).flat_map(one_call).collect()
    }

    fn evaluate_reusing(&self, task: &Task, rollouts: &[Rollout]) -> Result<Vec<Outcome>, Failure> {
        let mut used = self.idle().pop();
        loop {
            let is_fresh = used.is_none();
            // One seed for `init`, or an instance's state would depend on which rollout came to it first.
            let mut instance = used.take().map_or_else(|| self.instance(0, InstanceUse::ManyCalls), Ok)?;
            let outcomes = evaluate(&mut *instance, Some(rollouts[0].seed), task, rollouts);
            match instance.stopped() {
                None => self.idle().push(instance),
                // What earlier calls left behind is not this rollout's fault.
                Some(failure) if failure.kind == FailureKind::Memory && !is_fresh => continue,
                Some(_) => {}
            }
            return Ok(outcomes);
        }
    }

    /// One episode of this environment. Its instance starts at [`Episode::reset`].
    pub fn episode(&self, seed: u64) -> Episode {
        let provided = if self.info.is_environment() { Ok(()) } else { Err(not_provided("environment")) };
        Episode::new(provided.map(|()| Arc::clone(&self.program)), self.grants.clone(), &self.info.columns, seed)
    }

    /// How many tasks of its own it has in `split`: 0 if it brings none.
    pub fn task_count(&self, split: Split) -> Result<u64, Failure> {
        if !self.info.brings_tasks() {
            return Ok(0);
        }
        Ok(self.instance(0, InstanceUse::OneCall)?.count(split.as_str())??)
    }

    pub fn task(&self, split: Split, index: u64) -> Result<Task, Failure> {
        if !self.info.brings_tasks() {
            return Err(not_provided("tasks"));
        }
        self.instance(index, InstanceUse::OneCall)?.get(split.as_str(), index)??.try_into()
    }

    /// The expert's next reply, from a fresh instance. `transcript` is all that followed the task's prompt.
    /// `None` if it has no demonstration for this task, or gives none at all.
    pub fn demonstrate(&self, task: &Task, transcript: &[Message], seed: u64) -> Result<Option<Message>, Failure> {
        if !self.info.demonstrates() {
            return Ok(None);
        }
        let task = &*task.with_nested_columns(&self.info.columns);
        let transcript: Vec<_> = transcript.iter().map(Into::into).collect();
        let reply = self.instance(seed, InstanceUse::OneCall)?.demonstrate(&task.into(), &transcript, seed);
        reply??.map(Message::try_from).transpose()
    }

    fn instance(&self, seed: u64, usage: InstanceUse) -> Result<Box<dyn Guest>, Failure> {
        Arc::clone(&self.program).start(&self.grants, seed, usage)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Box<dyn Guest>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One call. With a `new_seed`, WASI's randomness starts over from it after `init`.
fn evaluate(instance: &mut dyn Guest, new_seed: Option<u64>, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
    let arguments: Vec<_> = rollouts.iter().map(Into::into).collect();
    let answer = instance.evaluate(&task.into(), &arguments, new_seed);
    let results = answer.and_then(|answer| match answer? {
        results if results.len() == rollouts.len() => Ok(results),
        results => Err(invalid(format!("returned {} scores where {} were due", results.len(), rollouts.len()))),
    });
    let mut outcomes: Vec<Outcome> = match results {
        Ok(results) => {
            let checked = results.into_iter().map(|result| result.map_err(Failure::from).and_then(Score::try_from));
            checked.map(Outcome::new).collect()
        }
        Err(failure) => vec![Outcome::new(Err(failure)); rollouts.len()],
    };
    outcomes[0].log = instance.take_log();
    outcomes
}

fn not_provided(role: &str) -> Failure {
    Failure::new(FailureKind::Config, format!("it provides no {role}"))
}
