//! The contract's calls, on a component.

use std::sync::Arc;

use crate::{
    Failure, FailureKind, Grants, Info, LoadError, LogLine,
    bindings::rollout::plugin::types as wit,
    guest::{Answer, Guest, Program},
    host::log::shortened,
    instance::Instance,
    runtime::InstanceUse,
    template::Template,
};

impl Program for Template {
    fn sha256(&self) -> &str {
        &self.sha256
    }

    fn describe(self: Arc<Self>) -> Result<Info, LoadError> {
        let mut instance =
            Instance::new(&self, &Grants::default(), 0, InstanceUse::OneCall).map_err(LoadError::Start)?;
        let described = instance.run(async |store, linked| {
            let exports = linked.imports.instantiate_async(&mut *store).await?;
            match linked.lifecycle.load(&mut *store, &exports) {
                Ok(guest) => Ok(Ok(guest.call_describe(store, &self.config).await?.map_err(Failure::from)?.into())),
                Err(error) => Ok(Err(LoadError::mismatch(error))),
            }
        });
        described.map_err(|failure| start_failed(failure, &mut instance))?
    }

    fn start(self: Arc<Self>, grants: &Grants, seed: u64, usage: InstanceUse) -> Result<Box<dyn Guest>, Failure> {
        Ok(Box::new(Instance::new(&self, grants, seed, usage)?))
    }
}

impl Guest for Instance {
    fn try_out(&mut self, info: &Info) -> Result<(), LoadError> {
        let typed = self.call(async |store, linked, exports| {
            let mut check = || {
                if info.is_reward() {
                    linked.reward.get()?.load(&mut *store, exports)?;
                }
                if info.is_environment() {
                    linked.environment.get()?.load(&mut *store, exports)?;
                }
                if info.brings_tasks() {
                    linked.tasks.get()?.load(&mut *store, exports)?;
                }
                if info.demonstrates() {
                    linked.demonstrations.get()?.load(&mut *store, exports)?;
                }
                Ok(())
            };
            Ok(check())
        });
        typed.map_err(|failure| start_failed(failure, self))?.map_err(LoadError::mismatch)
    }

    fn evaluate(
        &mut self,
        task: &wit::Task,
        rollouts: &[wit::Rollout],
        new_seed: Option<u64>,
    ) -> Answer<Vec<Result<wit::Score, wit::Failure>>> {
        self.allow_time_for(rollouts.len());
        self.call(async |store, linked, exports| {
            if let Some(seed) = new_seed {
                store.data_mut().wasi.reseed(seed);
            }
            linked.reward.get()?.load(&mut *store, exports)?.call_evaluate(store, task, rollouts).await
        })
    }

    fn reset(&mut self, task: &wit::Task, seed: u64) -> Answer<wit::Opening> {
        self.call(async |store, linked, exports| {
            linked.environment.get()?.load(&mut *store, exports)?.call_reset(store, task, seed).await
        })
    }

    fn step(&mut self, reply: &wit::Message, stop_reason: &str) -> Answer<wit::Turn> {
        self.call(async |store, linked, exports| {
            linked.environment.get()?.load(&mut *store, exports)?.call_step(store, reply, stop_reason).await
        })
    }

    fn finish(&mut self, stop_reason: &str) -> Answer<wit::Outcome> {
        self.call(async |store, linked, exports| {
            linked.environment.get()?.load(&mut *store, exports)?.call_finish(store, stop_reason).await
        })
    }

    fn count(&mut self, split: &str) -> Answer<u64> {
        self.call(async |store, linked, exports| {
            linked.tasks.get()?.load(&mut *store, exports)?.call_count(store, split).await
        })
    }

    fn get(&mut self, split: &str, index: u64) -> Answer<wit::Task> {
        self.call(async |store, linked, exports| {
            linked.tasks.get()?.load(&mut *store, exports)?.call_get(store, split, index).await
        })
    }

    fn demonstrate(
        &mut self,
        task: &wit::Task,
        transcript: &[wit::Message],
        seed: u64,
    ) -> Answer<Option<wit::Message>> {
        self.call(async |store, linked, exports| {
            let guest = linked.demonstrations.get()?.load(&mut *store, exports)?;
            guest.call_demonstrate(store, task, transcript, seed).await
        })
    }

    fn stopped(&self) -> Option<&Failure> {
        self.stopped.as_ref()
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        self.log().take_lines()
    }
}

/// A failed load has no log to show, and without an SDK a crash explains itself only on stderr.
pub(crate) fn start_failed(mut failure: Failure, guest: &mut dyn Guest) -> LoadError {
    let warnings: Vec<_> =
        guest.take_log().into_iter().filter(|line| line.level == "warn").map(|line| line.text).collect();
    if failure.kind == FailureKind::Trap && !warnings.is_empty() {
        failure.message = shortened(format!("{}, after it wrote: {}", failure.message, warnings.join("\n")));
    }
    LoadError::Start(failure)
}
