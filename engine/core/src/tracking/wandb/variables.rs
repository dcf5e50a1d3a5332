//! The `WANDB_*` variables, read as W&B's own client reads them. A setting overrules its variable.

use reqwest::Url;
use rollout_sandbox::printable;
use serde::Serialize;

use crate::config::TrackingSettings;
use crate::http::service::{self, variable};
use crate::tracking::backend::TrackedRun;

const MAX_NAME_CHARS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::tracking) enum WandbMode {
    Online,
    Offline,
    Disabled,
}

impl WandbMode {
    pub fn from_env() -> Result<Self, String> {
        // Scripts for transformers still set this one.
        let is_yes = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
        if variable("WANDB_DISABLED").is_some_and(is_yes) {
            return Ok(Self::Disabled);
        }
        match variable("WANDB_MODE").as_deref() {
            None | Some("online" | "run" | "shared") => Ok(Self::Online),
            Some("offline" | "dryrun") => Ok(Self::Offline),
            Some("disabled") => Ok(Self::Disabled),
            Some(other) => Err(format!("WANDB_MODE is `{:.40}`. Give online, offline or disabled", printable(other))),
        }
    }
}

/// As JSON, the variables of the mutation that makes the run. One that is left out keeps its value on the server.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RunFields {
    pub id: String,
    name: String,
    project: String,
    entity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<Vec<String>>,
}

impl RunFields {
    pub fn new(settings: &TrackingSettings, run: &TrackedRun) -> Result<Self, String> {
        let has_own_project = settings.project != TrackingSettings::default().project;
        let project = if has_own_project { None } else { name_in("WANDB_PROJECT", "/\\#?%:")? };
        let split = |tags: String| tags.split(',').filter(|tag| !tag.is_empty()).map(String::from).collect();
        Ok(Self {
            id: name_in("WANDB_RUN_ID", ":;,#?/'")?.unwrap_or_else(|| run.id.clone()),
            name: settings.run_name.clone().or_else(|| variable("WANDB_NAME")).unwrap_or_else(|| run.name.clone()),
            project: project.unwrap_or_else(|| run.project.clone()),
            entity: settings.wandb_entity.clone().or_else(|| variable("WANDB_ENTITY")),
            group_name: variable("WANDB_RUN_GROUP"),
            job_type: variable("WANDB_JOB_TYPE"),
            notes: variable("WANDB_NOTES"),
            tags: variable("WANDB_TAGS").map(split),
        })
    }
}

fn name_in(name: &str, reserved: &str) -> Result<Option<String>, String> {
    match variable(name) {
        Some(value) if value.chars().count() > MAX_NAME_CHARS || value.contains(|it| reserved.contains(it)) => {
            Err(format!("{name} must have {MAX_NAME_CHARS} characters at most, and none of {reserved}"))
        }
        value => Ok(value),
    }
}

pub(super) fn api_address() -> Result<Url, String> {
    service::address("WANDB_BASE_URL", "https://api.wandb.ai")
}

/// Where a browser finds what is sent to `api`.
pub(super) fn app_address(api: &Url) -> Result<Url, String> {
    let usual = match api.host_str() {
        Some("api.wandb.ai" | "api.forge.coreweave.com") => "https://forge.coreweave.com/wandb".to_owned(),
        _ => service::base(api).replace("://api.", "://app."),
    };
    service::address("WANDB_APP_URL", &usual)
}
