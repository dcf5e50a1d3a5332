//! Episodes.

use serde::{Deserialize, Serialize};

/// The environment, and the limits of an episode.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EnvironmentSettings {
    /// The name of the environment to play, if there are several, or the address of an OpenEnv server.
    pub env: Option<String>,
    /// The most replies in an episode. Each is a round of sampling and a call to the environment.
    pub max_turns: usize,
    /// The most tokens in an episode. The memory of the KV cache and of a training pass grows with it.
    pub max_episode_tokens: usize,
}

impl Default for EnvironmentSettings {
    fn default() -> Self {
        Self { env: None, max_turns: 32, max_episode_tokens: 8192 }
    }
}

impl EnvironmentSettings {
    /// The address of the OpenEnv server, if `env` is one.
    #[cfg(feature = "train")]
    pub(crate) fn server(&self) -> Option<&str> {
        self.env.as_deref().filter(|env| env.contains("://"))
    }
}
