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
    Caller, Failure, FailureKind, HttpGrant, Limits, LoadError, Models, bindings::rollout::plugin::types,
    host::http::Requests, host::log::Log, host::python::Interpreters, host::wasi::Wasi, limits::MemoryMeter,
    runtime::Runtime,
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
    pub fn new(runtime: &Arc<Runtime>, limits: Limits, grants: &Grants, seed: u64) -> Result<Self, Failure> {
        let log = Log::default();
        Ok(Self {
            http: Requests::new(limits),
            memory: MemoryMeter::new(limits.memory),
            python: Interpreters::new(runtime, limits),
            wasi: Wasi::new(seed, &log, grants.files.as_deref(), &[])?,
            log,
            grants: grants.clone(),
            caller: Arc::default(),
        })
    }

    /// For an instance that loads a Python file, before it runs.
    pub fn mount_packages(&mut self, packages: &[PathBuf]) -> Result<(), Failure> {
        self.wasi = Wasi::new(0, &self.log, self.grants.files.as_deref(), packages)?;
        Ok(())
    }

    /// The guest may swallow the failure, so the log gets it too, with its kind for a level.
    fn deny(&self, message: String) -> Failure {
        self.log.write(FailureKind::Denied.as_str(), message.clone());
        Failure::new(FailureKind::Denied, message)
    }

    fn lacks(&self, grant: &str) -> Failure {
        self.deny(format!("this plugin has no `{grant}` grant"))
    }
}

impl types::Host for Host {}
