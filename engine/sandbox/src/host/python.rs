//! The `python` import: interpreters that the host runs for a guest.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use wasmtime::component::Resource;

use crate::{
    Failure, FailureKind, Limits,
    bindings::rollout::plugin::{python, types},
    host::Host,
    limits::{FUEL_PER_WORK, MAX_INTERPRETERS, MAX_PYTHON_OUTPUT_BYTES, cpu_time::thread_time, watchdog::Excused},
    python::{Interpreter, Program, Report, RunLimits, Tests, backstop},
    runtime::Runtime,
};

/// What starting an interpreter is charged, so that `python_work` bounds how many a call starts.
const START_CHARGE: u64 = 10_000_000;
/// A run costs something even in a stopped interpreter, or a guest could ask for ever.
const LEAST_RUN_CHARGE: u64 = 100_000;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StartOptions {
    module: String,
    seed: u64,
}

impl Default for StartOptions {
    fn default() -> Self {
        Self { module: "__main__".to_owned(), seed: 0 }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RunOptions {
    interactive: bool,
    work: Work,
    max_output: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TestOptions {
    entry_point: Option<String>,
    helpers: String,
    work: Work,
}

/// In billions of WASM instructions.
#[derive(Clone, Copy, Deserialize)]
struct Work(f64);

impl Default for Work {
    fn default() -> Self {
        Self(20.0)
    }
}

/// One instance's interpreters, and what is left of its call's `python_work`.
pub(crate) struct Interpreters {
    runtime: Arc<Runtime>,
    limits: Limits,
    /// By the number of the guest's handle.
    live: HashMap<u32, Interpreter>,
    started: u32,
    fuel_left: u64,
    /// Of the backstop for the whole call.
    time_left: Duration,
    pub excused: Excused,
}

impl Interpreters {
    pub fn new(runtime: &Arc<Runtime>, limits: Limits) -> Self {
        let runtime = Arc::clone(runtime);
        Self {
            runtime,
            limits,
            live: HashMap::new(),
            started: 0,
            fuel_left: 0,
            time_left: Duration::ZERO,
            excused: Excused::default(),
        }
    }

    /// Gives the next call the work for this many rollouts.
    pub fn allow_work_for(&mut self, rollouts: u32) {
        self.fuel_left = (self.limits.python_work * f64::from(rollouts) * FUEL_PER_WORK) as u64;
        self.time_left = backstop(self.fuel_left);
    }

    /// Python's time is not the guest's, until the call's work is used up. Then its `timeout` ends a guest that goes
    /// on.
    fn off_the_clock<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let is_excused = self.fuel_left > 0;
        let started = thread_time();
        let output = work(self);
        let time = thread_time() - started;
        if is_excused {
            self.excused.add(time);
        }
        self.time_left = self.time_left.saturating_sub(time);
        if self.time_left.is_zero() {
            self.fuel_left = 0;
        }
        output
    }

    pub fn has(&self, handle: u32) -> bool {
        self.live.contains_key(&handle)
    }

    fn start(&mut self, module: &str, seed: u64) -> Result<Interpreter, Failure> {
        self.charge(START_CHARGE);
        Interpreter::start(self.runtime.python()?, module, seed, self.limits.memory)
    }

    fn limits(&self, work: Work, max_output: Option<usize>) -> RunLimits {
        let fuel = ((work.0 * FUEL_PER_WORK) as u64).min(self.fuel_left);
        RunLimits { fuel, output_bytes: max_output.unwrap_or(usize::MAX).min(MAX_PYTHON_OUTPUT_BYTES) }
    }

    fn charge(&mut self, fuel: u64) {
        self.fuel_left = self.fuel_left.saturating_sub(fuel);
    }

    /// Says so where it was the call's limit, and not the run's, that stopped a program.
    fn explain(&self, mut error: String) -> String {
        if self.fuel_left == 0 && !error.is_empty() {
            error += "; that was all that the plugin's `python_work` setting had left";
        }
        error
    }

    fn run(&mut self, handle: u32, program: &Program, options: &RunOptions) -> python::Execution {
        let limits = self.limits(options.work, options.max_output);
        let interpreter = self.live.get_mut(&handle).expect("wasmtime checks handles");
        interpreter.allow(limits);
        let end = interpreter.run(program);
        let (stdout, stderr) = interpreter.take_output();
        let stopped = interpreter.is_stopped();
        let fuel = interpreter.fuel_used();
        let memory = interpreter.memory_used().try_into().unwrap_or(u32::MAX);
        self.charge(fuel.max(LEAST_RUN_CHARGE));
        python::Execution {
            status: end.status.as_str().to_owned(),
            stdout,
            stderr,
            error: self.explain(end.error),
            stopped,
            memory,
            work: fuel as f64 / FUEL_PER_WORK,
            extra: "{}".to_owned(),
        }
    }

    fn test(&mut self, handle: u32, tests: &Tests, work: Work) -> Result<python::TestReport, Failure> {
        let mut tester = self.start("__main__", 0)?;
        let mut program = self.live.remove(&handle).expect("wasmtime checks handles");
        let limits = self.limits(work, None);
        tester.allow(limits);
        program.allow(limits);
        let (program, report) = tester.test(tests, program);
        let fuel = program.fuel_used();
        self.charge(fuel + tester.fuel_used());
        program.take_output();
        self.live.insert(handle, program);

        // Tests that had no work left to run with are not at fault.
        let report = match report {
            Err(fault) if self.fuel_left == 0 => Report::unfinished(fault.message),
            other => other?,
        };
        Ok(python::TestReport {
            passed: report.passed,
            total: report.total,
            returned: report.returned,
            failure: report.failure.map(|failure| self.explain(failure)),
            work: fuel as f64 / FUEL_PER_WORK,
            extra: "{}".to_owned(),
        })
    }
}

fn options<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    serde_json::from_str(text)
        .map_err(|error| Failure::new(FailureKind::Plugin, format!("the options for Python are wrong: {error}")))
}

impl python::Host for Host {}

impl python::HostInterpreter for Host {
    fn start(&mut self, settings: String) -> Result<Resource<python::Interpreter>, types::Failure> {
        let StartOptions { module, seed } = options(&settings)?;
        if self.python.live.len() >= MAX_INTERPRETERS {
            let message = format!("an instance may have {MAX_INTERPRETERS} interpreters at once; close each after use");
            return Err(Failure::new(FailureKind::Plugin, message).into());
        }
        let interpreter = self.python.off_the_clock(|python| python.start(&module, seed))?;
        self.python.started = self.python.started.wrapping_add(1);
        self.python.live.insert(self.python.started, interpreter);
        Ok(Resource::new_own(self.python.started))
    }

    fn run(
        &mut self,
        interpreter: Resource<python::Interpreter>,
        code: String,
        stdin: String,
        settings: String,
    ) -> Result<python::Execution, types::Failure> {
        let options: RunOptions = options(&settings)?;
        let program = Program { code: &code, stdin: &stdin, interactive: options.interactive };
        Ok(self.python.off_the_clock(|python| python.run(interpreter.rep(), &program, &options)))
    }

    fn test(
        &mut self,
        interpreter: Resource<python::Interpreter>,
        code: String,
        settings: String,
    ) -> Result<python::TestReport, types::Failure> {
        let TestOptions { entry_point, helpers, work } = options(&settings)?;
        let tests = Tests { code: &code, entry_point: entry_point.as_deref(), helpers: &helpers };
        Ok(self.python.off_the_clock(|python| python.test(interpreter.rep(), &tests, work))?)
    }

    fn drop(&mut self, interpreter: Resource<python::Interpreter>) -> wasmtime::Result<()> {
        self.python.off_the_clock(|python| python.live.remove(&interpreter.rep()));
        Ok(())
    }
}
