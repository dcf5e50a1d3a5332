//! Measures reward plugins: `plugin_cost FILE...` prints the time to load each .wasm or .py file again, and the cost of
//! one rollout, which takes in a fresh instance and `init` unless the plugin is reusable.

use std::{
    env,
    error::Error,
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rollout_sandbox::{
    Failure, Grants, JsonObject, Limits, Plugin, Prompt, PythonOptions, Rollout, Sandbox, Task, read_python_source,
};

const LOAD: Duration = Duration::from_secs(120);
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(400);

fn main() -> Result<(), Box<dyn Error>> {
    let files: Vec<_> = env::args_os().skip(1).collect();
    if files.is_empty() {
        return Err("usage: plugin_cost FILE.wasm|FILE.py...".into());
    }
    let sandbox = Sandbox::new()?;
    let cores = thread::available_parallelism()?.get();
    println!("Medians of {ROUNDS} rounds, in wall-clock time.\n");
    println!("| plugin | size | cached load | per rollout, 1 thread | per rollout, {cores} threads |");
    println!("|---|---|---|---|---|");
    for file in files.iter().map(Path::new) {
        let load = || -> Result<Plugin, Box<dyn Error>> {
            let unreadable = |error| format!("cannot read {}: {error}", file.display());
            let (config, limits, grants) = (JsonObject::new(), Limits::default(), Grants::default());
            if file.extension().is_some_and(|extension| extension == "py") {
                let folder = file.with_file_name("");
                let options = PythonOptions { folder, python: None, workers: None, load_timeout: LOAD, notes: &|_| () };
                return Ok(sandbox.load_python(
                    &read_python_source(file).map_err(unreadable)?,
                    &options,
                    &config,
                    limits,
                    grants,
                )?);
            }
            Ok(sandbox.load(&fs::read(file).map_err(unreadable)?, &config, limits, grants)?)
        };
        let plugin = load()?;
        let load_seconds = median(|| {
            let start = Instant::now();
            load().map(|_plugin| start.elapsed().as_secs_f64())
        })?;
        println!(
            "| {} | {:.2} MB | {:.1} ms | {:.1} µs | {:.1} µs |",
            file.display(),
            fs::metadata(file)?.len() as f64 / 1e6,
            load_seconds * 1e3,
            median(|| seconds_per_rollout(&plugin, 1))? * 1e6,
            median(|| seconds_per_rollout(&plugin, cores))? * 1e6,
        );
    }
    Ok(())
}

fn median<E>(mut measure: impl FnMut() -> Result<f64, E>) -> Result<f64, E> {
    let mut values = (0..ROUNDS).map(|_| measure()).collect::<Result<Vec<_>, _>>()?;
    values.sort_by(f64::total_cmp);
    Ok(values[ROUNDS / 2])
}

fn seconds_per_rollout(plugin: &Plugin, threads: usize) -> Result<f64, Failure> {
    let task = Task::new("1", Prompt::Text("What is the capital of France?".to_owned()));
    let start = Instant::now();
    let score_for_a_round = || {
        let mut count = 0;
        while start.elapsed() < ROUND {
            let rollout = Rollout::reply("The capital of France is Paris.").with_seed(count);
            plugin.evaluate(&task, &[rollout]).remove(0).result?;
            count += 1;
        }
        Ok(count)
    };
    let rollouts = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(score_for_a_round)).collect();
        workers.into_iter().map(|worker| worker.join().expect("scoring does not panic")).sum::<Result<u64, Failure>>()
    })?;
    Ok(start.elapsed().as_secs_f64() / rollouts as f64)
}
