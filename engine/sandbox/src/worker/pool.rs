//! The workers of one version of a file.

use std::{
    path::{self, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use super::process::Worker;
use crate::{
    Failure, FailureKind, Grants, LoadError, PythonOptions, Semaphore,
    host::{Host, log::shortened},
    limits::semaphore::without_permit,
    python_file::{PythonFile, load_timed_out},
    runtime::Runtime,
};

pub(crate) struct Pool {
    pub(super) runtime: Arc<Runtime>,
    pub(super) file: PythonFile,
    python: PathBuf,
    folder: PathBuf,
    load_timeout: Duration,
    idle: Mutex<Vec<Worker>>,
    /// A permit for each worker that there may be. One may hold a model, so a thread apiece could be too many.
    room: Arc<Semaphore>,
}

impl Pool {
    pub fn start(
        runtime: Arc<Runtime>,
        file: PythonFile,
        python: PathBuf,
        most_workers: usize,
        options: &PythonOptions,
    ) -> Result<Self, LoadError> {
        let pool = Self {
            runtime,
            file,
            python,
            folder: path::absolute(options.folder.join(".")).unwrap_or_else(|_| options.folder.clone()),
            load_timeout: options.load_timeout,
            idle: Mutex::default(),
            room: Semaphore::new(most_workers),
        };
        let first = pool.start_worker()?;
        pool.idle().push(first);
        Ok(pool)
    }

    /// Lends a worker that has loaded the file. It comes back unless it was stopped.
    pub(super) fn with_worker<T>(&self, work: impl FnOnce(&mut Worker) -> Result<T, Failure>) -> Result<T, Failure> {
        // Those who have the workers may need this thread's core to finish.
        let mut _permit = None;
        without_permit(|| _permit = Some(self.room.acquire()));
        let idle = std::iter::from_fn(|| self.idle().pop()).find(Worker::is_waiting);
        let mut worker = idle
            .map_or_else(|| self.start_worker(), Ok)
            .map_err(|error| Failure::new(FailureKind::Unavailable, format!("cannot start another worker: {error}")))?;
        let output = work(&mut worker);
        if worker.stopped().is_none() {
            self.idle().push(worker);
        }
        output
    }

    pub(super) fn host(&self, grants: &Grants) -> Result<Host, Failure> {
        Host::new(&self.runtime, self.file.limits, grants, 0)
    }

    fn start_worker(&self) -> Result<Worker, LoadError> {
        let mut host = self.host(&Grants::default()).map_err(LoadError::Start)?;
        let mut worker = Worker::spawn(&self.python).map_err(|error| {
            let python = self.python.display();
            LoadError::Python(format!("cannot run {python}: {error}. The plugin's setting `python` names another"))
        })?;
        let arguments = (&self.file.source, self.folder.to_string_lossy());
        let loaded = worker.request::<Result<(), String>>(self, &mut host, self.load_timeout, 1, "load", arguments);
        match loaded {
            Ok(Ok(())) => Ok(worker),
            Ok(Err(report)) => Err(LoadError::Python(shortened(report))),
            Err(failure) if failure.kind == FailureKind::Timeout => Err(load_timed_out(self.load_timeout)),
            Err(failure) => {
                let printed = host.log.take_lines().into_iter().map(|line| line.text);
                let lines: Vec<_> = [failure.message].into_iter().chain(printed).collect();
                Err(LoadError::Python(shortened(lines.join("\n"))))
            }
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
