//! The `http` grant of a build with no HTTP client.

use std::sync::Arc;

use rollout_sandbox::HttpGrant;

use crate::config::{PluginSettings, table_name};
use crate::{Error, Result};

pub(super) fn http_grant(plugin: &str, settings: &PluginSettings) -> Result<Option<Arc<HttpGrant>>> {
    if settings.http.is_empty() {
        return Ok(None);
    }
    let key = format!("{}.http", table_name(plugin));
    let problem =
        format!("`{key}` is set, but this build sends no requests: that needs rollout-engine's `http` feature");
    Err(Error::bad_setting(problem).with_setting(&key))
}
