//! The judge of a build with no HTTP client.

use rollout_sandbox::{Caller, Failure, JsonObject, Message};

use super::failure::unavailable;
use crate::config::JudgeSettings;
use crate::{Error, Result};

const NO_JUDGE: &str = "this build cannot ask a judge: that needs rollout-engine's `http` feature";

pub(super) struct Judge {
    is_configured: bool,
}

impl Judge {
    pub fn new(settings: &JudgeSettings) -> Self {
        Self { is_configured: settings.url.is_some() }
    }

    pub fn check_settings(&self) -> Result<()> {
        if self.is_configured {
            Err(Error::bad_setting(format!("`models.judge.url` is set, but {NO_JUDGE}"))
                .with_setting("models.judge.url"))
        } else {
            Ok(())
        }
    }

    pub fn ask(&self, _: &[Message], _: &JsonObject, _: &Caller) -> Result<Message, Failure> {
        Err(unavailable(NO_JUDGE))
    }
}
