//! One loaded component and its calls.

use sha2::{Digest, Sha256};
use wasmtime::{Store, component};

use crate::{
    Failure, FailureKind, Info, JsonObject, LoadError, Outcome, Rollout, Score, Split, Task,
    bindings::{
        exports::rollout::plugin::{lifecycle, reward, tasks},
        invalid, json_text,
    },
    host::Host,
    instance::{Instance, Template},
};

/// A component with its configuration and limits. Every call gets a fresh instance and blocks the calling thread,
/// and any number of threads may call at once.
pub struct Plugin {
    template: Template,
    config: String,
    sha256: String,
    info: Info,
    // Each export is looked up on its own, so that a component of a smaller world loads.
    lifecycle: lifecycle::GuestIndices,
    reward: Option<reward::GuestIndices>,
    tasks: Option<tasks::GuestIndices>,
}

impl Plugin {
    pub(crate) fn new(template: Template, bytes: &[u8], config: &JsonObject) -> Result<Self, LoadError> {
        let mismatch = |error: wasmtime::Error| LoadError::Export(format!("{error:#}"));
        let linked = &template.linked;
        let config = json_text(config);
        let lifecycle = lifecycle::GuestIndices::new(linked).map_err(mismatch)?;

        let mut instance = Instance::new(&template, 0);
        let described = instance.run(async |store| {
            let exports = linked.instantiate_async(&mut *store).await?;
            match lifecycle.load(&mut *store, &exports) {
                Ok(guest) => Ok(Ok(Info::from(guest.call_describe(store, &config).await?.map_err(Failure::from)?))),
                Err(error) => Ok(Err(mismatch(error))),
            }
        });
        let info = described.map_err(LoadError::Start)??;
        if info.provides.is_empty() {
            return Err(LoadError::ProvidesNothing);
        }

        let reward = info.is_reward().then(|| reward::GuestIndices::new(linked)).transpose().map_err(mismatch)?;
        let tasks = info.brings_tasks().then(|| tasks::GuestIndices::new(linked)).transpose().map_err(mismatch)?;
        let sha256 = format!("{:x}", Sha256::digest(bytes));
        let plugin = Self { template, config, sha256, info, lifecycle, reward, tasks };

        // A refused configuration or a mistyped export should show now, and not as a failure of every call.
        let typed = Instance::new(&plugin.template, 0).run(async |store| {
            let exports = plugin.start(store).await?;
            let reward = plugin.reward.as_ref().map(|reward| reward.load(&mut *store, &exports)).transpose();
            let tasks = plugin.tasks.as_ref().map(|tasks| tasks.load(&mut *store, &exports)).transpose();
            Ok(reward.and(tasks))
        });
        typed.map_err(LoadError::Start)?.map_err(mismatch)?;
        Ok(plugin)
    }

    /// The SHA-256 of the component, in hex.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Gives an outcome per rollout: from an instance each, or from one for all if the plugin is groupwise.
    pub fn evaluate(&self, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
        let per_call = if self.info.is_groupwise() { rollouts.len().max(1) } else { 1 };
        rollouts.chunks(per_call).flat_map(|rollouts| self.evaluate_in_one_call(task, rollouts)).collect()
    }

    fn evaluate_in_one_call(&self, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
        let mut instance = Instance::new(&self.template, rollouts[0].seed);
        let results = instance.run(async |store| {
            let reward = self.reward.as_ref().ok_or_else(|| not_provided("reward"))?;
            let exports = self.start(store).await?;
            let arguments: Vec<_> = rollouts.iter().map(Into::into).collect();
            let guest = reward.load(&mut *store, &exports)?;
            let results = guest.call_evaluate(store, &task.into(), &arguments).await?.map_err(Failure::from)?;
            if results.len() != rollouts.len() {
                let message = format!("returned {} scores where {} were due", results.len(), rollouts.len());
                return Err(invalid(message).into());
            }
            Ok(results)
        });
        let mut outcomes: Vec<Outcome> = match results {
            Ok(results) => {
                let checked = results.into_iter().map(|result| result.map_err(Failure::from).and_then(Score::try_from));
                checked.map(Outcome::new).collect()
            }
            Err(failure) => vec![Outcome::new(Err(failure)); rollouts.len()],
        };
        outcomes[0].log = instance.into_log();
        outcomes
    }

    /// How many tasks of its own it has in `split`: 0 if it brings none.
    pub fn task_count(&self, split: Split) -> Result<u64, Failure> {
        if self.tasks.is_none() {
            return Ok(0);
        }
        Instance::new(&self.template, 0).run(async |store| {
            let guest = self.start_tasks(store).await?;
            Ok(guest.call_count(store, split.as_str()).await?.map_err(Failure::from)?)
        })
    }

    pub fn task(&self, split: Split, index: u64) -> Result<Task, Failure> {
        Instance::new(&self.template, index).run(async |store| {
            let guest = self.start_tasks(store).await?;
            Ok(Task::try_from(guest.call_get(store, split.as_str(), index).await?.map_err(Failure::from)?)?)
        })
    }

    /// Instantiates the component and calls `init`.
    async fn start(&self, store: &mut Store<Host>) -> wasmtime::Result<component::Instance> {
        let exports = self.template.linked.instantiate_async(&mut *store).await?;
        let guest = self.lifecycle.load(&mut *store, &exports)?;
        guest.call_init(store, &self.config).await?.map_err(Failure::from)?;
        Ok(exports)
    }

    async fn start_tasks(&self, store: &mut Store<Host>) -> wasmtime::Result<tasks::Guest> {
        let tasks = self.tasks.as_ref().ok_or_else(|| not_provided("tasks"))?;
        let exports = self.start(store).await?;
        tasks.load(store, &exports)
    }
}

fn not_provided(role: &str) -> Failure {
    Failure::new(FailureKind::Config, format!("it provides no {role}"))
}
