//! What only a Rust program can give: its own code as rewards or as the environment, and tasks from its memory.

use std::fmt;
use std::sync::Arc;

use crate::types::{Environment, RewardFunction, Task};

/// Starts an episode from its seed.
pub(crate) type EnvironmentFactory = dyn Fn(u64) -> Box<dyn Environment> + Send + Sync;

/// Rewards and environments come with their names.
#[derive(Clone, Default)]
pub(crate) struct Native {
    pub rewards: Vec<(String, RewardFunction)>,
    pub environments: Vec<(String, Arc<EnvironmentFactory>)>,
    pub tasks: Option<Arc<[Task]>>,
}

impl Native {
    /// Those of its rewards and environments. With none, a run needs a plugin or a server.
    pub fn names(&self) -> Vec<&str> {
        let environments = self.environments.iter().map(|(name, _)| name.as_str());
        self.rewards.iter().map(|(name, _)| name.as_str()).chain(environments).collect()
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.tasks.as_ref().map(|tasks| tasks.len());
        formatter.debug_struct("Native").field("names", &self.names()).field("tasks", &tasks).finish()
    }
}
