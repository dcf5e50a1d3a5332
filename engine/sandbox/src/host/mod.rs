//! The state behind one instance, and what it is granted.

pub(crate) mod caller;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod log;
pub(crate) mod models;
pub(crate) mod python;
pub(crate) mod wasi;

use std::{path::PathBuf, sync::Arc};

use crate::{
    Caller, Failure, FailureKind, HttpGrant, LoadError, Models, bindings::rollout::plugin::types, host::http::Requests,
    host::log::Log, host::python::Interpreters, host::wasi::Wasi, limits::MemoryMeter, template::Template,
};

/// What a plugin may reach. By default, nothing.
#[derive(Clone, Default)]
pub struct Grants {
    /// A folder to read.
    pub files: Option<PathBuf>,
    pub models: Option<Arc<dyn Models>>,
    pub http: Option<Arc<HttpGrant>>,
}

impl Grants {
    pub(crate) fn cover(&self, needs: &[String]) -> Result<(), LoadError> {
        let granted = |need: &str| match need {
            "files" => Some(self.files.is_some()),
            "models" => Some(self.models.is_some()),
            "http" => Some(self.http.is_some()),
            _ => None,
        };
        // No grant would help here, so this comes before asking for one.
        if let Some(unknown) = needs.iter().find(|need| granted(need).is_none()) {
            return Err(LoadError::UnknownNeed(unknown.clone()));
        }
        match needs.iter().find(|need| granted(need) == Some(false)) {
            Some(missing) => Err(LoadError::MissingGrant(missing.clone())),
            None => Ok(()),
        }
    }
}

pub(crate) struct Host {
    pub memory: MemoryMeter,
    pub log: Log,
    pub grants: Grants,
    /// Tells the watchdog whose time is passing.
    pub caller: Arc<Caller>,
    pub http: Requests,
    pub python: Interpreters,
    pub wasi: Wasi,
}

impl Host {
    pub fn new(template: &Template, grants: &Grants, seed: u64) -> Result<Self, Failure> {
        let log = Log::default();
        Ok(Self {
            memory: MemoryMeter::new(template.limits.memory),
            http: Requests::new(template.limits),
            python: Interpreters::new(&template.runtime, template.limits),
            wasi: Wasi::new(seed, &log, grants.files.as_deref())?,
            log,
            grants: grants.clone(),
            caller: Arc::default(),
        })
    }
}

impl types::Host for Host {}

pub(crate) fn denied(grant: &str) -> Failure {
    Failure::new(FailureKind::Denied, format!("this plugin has no `{grant}` grant"))
}
