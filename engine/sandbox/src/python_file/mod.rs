//! A plugin that is a Python file.
//!
//! | file | job |
//! |---|---|
//! | `source` | the file with the neighbours that it imports, as one text |
//! | `environment` | which Python it belongs to, and where that keeps its packages |
//! | `split` | CPython's component, as code that all files share and a memory image |
//! | `snapshot` | running the file's top level once, for the image that each call starts from |

mod environment;
mod snapshot;
mod source;
mod split;

use std::{path::PathBuf, sync::Arc, time::Duration};

use sha2::{Digest, Sha256};

pub(crate) use snapshot::Cpython;
pub use source::{is_python_source, read_python_source};
pub(crate) use split::IMAGE;

use crate::{
    Grants, JsonObject, Limits, LoadError, Outline, Plugin, Sandbox, bindings::json_text, guest::Program, host::files,
};
use environment::Environment;
use source::PythonSource;

/// How a Python file is run.
pub struct PythonOptions<'a> {
    /// The file's folder.
    pub folder: PathBuf,
    /// The user's choice of interpreter.
    pub python: Option<PathBuf>,
    /// With `Some`, it runs outside the sandbox, in at most this many worker processes.
    pub workers: Option<usize>,
    /// For its imports and top-level code.
    pub load_timeout: Duration,
    /// Gets a line to show before a long wait.
    pub notes: &'a (dyn Fn(&str) + Sync),
}

impl Sandbox {
    /// As [`Self::load`], for what [`read_python_source`] gave.
    pub fn load_python(
        &self,
        bytes: &[u8],
        options: &PythonOptions,
        config: &JsonObject,
        limits: Limits,
        grants: Grants,
    ) -> Result<Plugin, LoadError> {
        let grants = Grants { files: grants.files.map(files::checked_folder).transpose()?, ..grants };
        Plugin::new(self.python_program(bytes, options, config, limits, grants.files.clone())?, grants)
    }

    /// As [`Self::outline`]. The file's top level runs, and may read the folder `files`.
    pub fn outline_python(
        &self,
        bytes: &[u8],
        options: &PythonOptions,
        config: &JsonObject,
        limits: Limits,
        files: Option<PathBuf>,
    ) -> Result<Outline, LoadError> {
        Outline::of(self.python_program(bytes, options, config, limits, files)?)
    }

    fn python_program(
        &self,
        bytes: &[u8],
        options: &PythonOptions,
        config: &JsonObject,
        limits: Limits,
        files: Option<PathBuf>,
    ) -> Result<Arc<dyn Program>, LoadError> {
        let environment = Environment::find(options.python.as_deref(), &options.folder)?;
        let file = PythonFile {
            source: PythonSource::parse(bytes)?.for_guest(&environment.install_command()),
            sha256: format!("{:x}", Sha256::digest(bytes)),
            config: json_text(config),
            limits,
        };
        let runtime = Arc::clone(&self.runtime);
        match options.workers {
            None => Ok(Arc::new(snapshot::template(runtime, file, &environment, options, files)?)),
            #[cfg(unix)]
            Some(most) => Ok(Arc::new(crate::worker::Pool::start(runtime, file, environment.python, most, options)?)),
            #[cfg(not(unix))]
            Some(_) => Err(LoadError::Python("`sandbox = false` needs Linux or macOS".to_owned())),
        }
    }
}

/// One version of a file, with its settings.
pub(crate) struct PythonFile {
    /// As JSON.
    pub source: String,
    pub sha256: String,
    pub config: String,
    pub limits: Limits,
}

pub(crate) fn load_timed_out(limit: Duration) -> LoadError {
    LoadError::Python(format!(
        "its imports and top-level code ran past their limit of {limit:?}; the plugin's `load_timeout` setting raises it"
    ))
}
