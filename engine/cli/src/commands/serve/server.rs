//! What all sessions share.

use std::time::Duration;

use rollout_engine::EnvironmentHost;
use tokio::sync::Semaphore;

pub struct Server {
    pub host: &'static EnvironmentHost,
    /// A permit for each session that may still open.
    pub slots: Semaphore,
    pub max_sessions: usize,
    pub idle_timeout: Duration,
    pub max_message_bytes: usize,
}
