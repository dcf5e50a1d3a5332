//! One loaded component and its calls.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{
    Episode, Failure, FailureKind, Grants, Info, LoadError, Message, Outcome, Rollout, Score, Split, Task,
    bindings::invalid, host::log::shortened, instance::Instance, runtime::InstanceUse, template::Template,
};

/// A component with its configuration, limits and grants. Every call blocks the calling thread and gets a fresh
/// instance, unless the plugin is reusable. Any number of threads may call at once.
pub struct Plugin {
    template: Arc<Template>,
    grants: Grants,
    info: Info,
    /// A reusable plugin's instances between calls.
    idle: Mutex<Vec<Instance>>,
}

impl Plugin {
    pub(crate) fn new(template: Template, grants: Grants) -> Result<Self, LoadError> {
        let template = Arc::new(template);
        let info = describe(&template)?;
        if !(info.is_reward() || info.is_environment() || info.brings_tasks()) {
            return Err(LoadError::ProvidesNothing);
        }
        grants.cover(&info.needs)?;
        let plugin = Self { template, grants, info, idle: Mutex::default() };
        plugin.try_out()?;
        Ok(plugin)
    }

    /// A refused configuration or a mistyped export should show at load, and not as a failure of every call.
    fn try_out(&self) -> Result<(), LoadError> {
        let mut instance = self.instance(0, InstanceUse::OneCall).map_err(LoadError::Start)?;
        let typed = instance.call(async |store, linked, exports| {
            let mut check = || {
                if self.info.is_reward() {
                    linked.reward.get()?.load(&mut *store, exports)?;
                }
                if self.info.is_environment() {
                    linked.environment.get()?.load(&mut *store, exports)?;
                }
                if self.info.brings_tasks() {
                    linked.tasks.get()?.load(&mut *store, exports)?;
                }
                if self.info.demonstrates() {
                    linked.demonstrations.get()?.load(&mut *store, exports)?;
                }
                Ok(())
            };
            Ok(check())
        });
        typed.map_err(|failure| start_failed(failure, &mut instance))?.map_err(LoadError::mismatch)
    }

    /// The SHA-256 of the component, in hex.
    pub fn sha256(&self) -> &str {
        &self.template.sha256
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
                    .map(|mut fresh| evaluate(&mut fresh, None, task, rollouts))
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
            let outcomes = evaluate(&mut instance, Some(rollouts[0].seed), task, rollouts);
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
        Episode::new(provided.map(|()| Arc::clone(&self.template)), self.grants.clone(), &self.info.columns, seed)
    }

    /// How many tasks of its own it has in `split`: 0 if it brings none.
    pub fn task_count(&self, split: Split) -> Result<u64, Failure> {
        if !self.info.brings_tasks() {
            return Ok(0);
        }
        let count = self.instance(0, InstanceUse::OneCall)?.call(async |store, linked, exports| {
            linked.tasks.get()?.load(&mut *store, exports)?.call_count(store, split.as_str()).await
        });
        Ok(count??)
    }

    pub fn task(&self, split: Split, index: u64) -> Result<Task, Failure> {
        if !self.info.brings_tasks() {
            return Err(not_provided("tasks"));
        }
        let task = self.instance(index, InstanceUse::OneCall)?.call(async |store, linked, exports| {
            linked.tasks.get()?.load(&mut *store, exports)?.call_get(store, split.as_str(), index).await
        });
        task??.try_into()
    }

    /// The expert's next reply, from a fresh instance. `transcript` is all that followed the task's prompt.
    /// `None` if it has no demonstration for this task, or gives none at all.
    pub fn demonstrate(&self, task: &Task, transcript: &[Message], seed: u64) -> Result<Option<Message>, Failure> {
        if !self.info.demonstrates() {
            return Ok(None);
        }
        let task = &*task.with_nested_columns(&self.info.columns);
        let transcript: Vec<_> = transcript.iter().map(Into::into).collect();
        let reply = self.instance(seed, InstanceUse::OneCall)?.call(async |store, linked, exports| {
            let guest = linked.demonstrations.get()?.load(&mut *store, exports)?;
            guest.call_demonstrate(store, &task.into(), &transcript, seed).await
        });
        reply??.map(Message::try_from).transpose()
    }

    fn instance(&self, seed: u64, usage: InstanceUse) -> Result<Instance, Failure> {
        Instance::new(&self.template, &self.grants, seed, usage)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Instance>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn describe(template: &Arc<Template>) -> Result<Info, LoadError> {
    let mut instance =
        Instance::new(template, &Grants::default(), 0, InstanceUse::OneCall).map_err(LoadError::Start)?;
    let described = instance.run(async |store, linked| {
        let exports = linked.imports.instantiate_async(&mut *store).await?;
        match linked.lifecycle.load(&mut *store, &exports) {
            Ok(guest) => Ok(Ok(guest.call_describe(store, &template.config).await?.map_err(Failure::from)?.into())),
            Err(error) => Ok(Err(LoadError::mismatch(error))),
        }
    });
    described.map_err(|failure| start_failed(failure, &mut instance))?
}

/// A failed load has no log to show, and without an SDK a crash explains itself only on stderr.
fn start_failed(mut failure: Failure, instance: &mut Instance) -> LoadError {
    let warnings: Vec<_> =
        instance.take_log().into_iter().filter(|line| line.level == "warn").map(|line| line.text).collect();
    if failure.kind == FailureKind::Trap && !warnings.is_empty() {
        failure.message = shortened(format!("{}, after it wrote: {}", failure.message, warnings.join("\n")));
    }
    LoadError::Start(failure)
}

/// One call. With a `new_seed`, WASI's randomness starts over from it after `init`.
fn evaluate(instance: &mut Instance, new_seed: Option<u64>, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
    instance.allow_time_for(rollouts.len());
    let answer = instance.call(async |store, linked, exports| {
        if let Some(seed) = new_seed {
            store.data_mut().wasi.reseed(seed);
        }
        let arguments: Vec<_> = rollouts.iter().map(Into::into).collect();
        linked.reward.get()?.load(&mut *store, exports)?.call_evaluate(store, &task.into(), &arguments).await
    });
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
