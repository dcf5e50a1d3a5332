//! The library leaves its host's process as it found it, and works inside the host's tokio runtime.

#[path = "../../../../tests/openenv/servers.rs"]
#[allow(dead_code)]
mod servers;

use std::process::Command;
use std::{env, fs};

use rollout_engine::{
    Action, EnvironmentHost, Export, Generation, Message, Plugin, ResetOptions, Rollout, RolloutSampler, RolloutScorer,
    StopReason, check_device,
};
use tempfile::TempDir;
use tokio::runtime::Builder;

use crate::support::{letters, set, task, tiny, train, without_tasks};

const HUB_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const IN_CHILD: &str = "EMBEDDING_TEST_CHILD";
/// SIGILL, SIGFPE and SIGSEGV, by which wasmtime learns that a guest has trapped.
const TRAP_SIGNALS: u64 = 1 << 3 | 1 << 7 | 1 << 10;

/// Runs `work` in a process where no other test does, and checks that it printed nothing, started no global pool,
/// and handles no signal but a guest's traps.
fn keeps_the_process_as_it_was(test: &str, work: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child.args(["--exact", test, "--nocapture"]).env(IN_CHILD, "1").output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success() && stderr.is_empty() && stdout.contains("<work>\n</work>"), "{stdout}{stderr}");
        return;
    }
    let before = caught_signals();
    println!("<work>");
    work();
    println!("</work>");
    assert_eq!(caught_signals(), before.map(|before| before | TRAP_SIGNALS));
    rayon::ThreadPoolBuilder::new().build_global().expect("rayon's global pool was started");
}

/// As [`keeps_the_process_as_it_was`], and candle has not started its own pool either.
fn leaves_no_trace(test: &str, work: fn()) {
    keeps_the_process_as_it_was(test, || {
        work();
        let threads = fs::read_dir("/proc/self/task").into_iter().flatten();
        let names: String =
            threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok()).collect();
        assert!(!names.contains("candle"), "candle's pool was started: {names}");
    });
}

/// Those below 32, since libc keeps the next two for its threads. Only Linux tells.
fn caught_signals() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    Some(u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff)
}

#[test]
fn every_method_of_training_leaves_no_trace() {
    leaves_no_trace("host::every_method_of_training_leaves_no_trace", || {
        for method in [("beta", "0.1"), ("load_in_4bit", "true"), ("use_peft", "false")] {
            let folder = TempDir::new().unwrap();
            let source = folder.path().join("run");
            train(set(letters(tiny(&source)).plugins(["builtin:answer"]), &[method])).0.unwrap();
            Export::new(source).output_dir(folder.path().join("merged")).run().unwrap();
        }
    });
}

#[test]
fn inspecting_and_generating_leave_no_trace() {
    leaves_no_trace("host::inspecting_and_generating_leave_no_trace", || {
        let out = TempDir::new().unwrap();
        let config = without_tasks(out.path()).build().unwrap();
        Plugin::outline("builtin:answer", &config).unwrap();
        Generation::new(config, "Say 3:").run().unwrap();
    });
}

/// The reference kernels start candle's own pool.
#[test]
fn the_device_check_starts_no_global_pool() {
    keeps_the_process_as_it_was("host::the_device_check_starts_no_global_pool", || {
        let out = TempDir::new().unwrap();
        let config = without_tasks(out.path()).build().unwrap();
        // The check of signals expects the sandbox's handlers.
        Plugin::outline("builtin:answer", &config).unwrap();
        check_device(&config).unwrap();
    });
}

/// A real model's tensors are large enough for candle to share its work out.
#[test]
fn a_hub_model_trains_inside_tokio_and_leaves_no_trace() {
    leaves_no_trace("host::a_hub_model_trains_inside_tokio_and_leaves_no_trace", || {
        inside_each_runtime(|| {
            let out = TempDir::new().unwrap();
            let builder = tiny(out.path()).reward("luck", |_, rollout| Ok((rollout.seed % 100) as f64));
            let sizes = [("max_steps", "1"), ("prompts_per_step", "1"), ("max_completion_length", "2")];
            let builder = set(set(builder, &[("model", HUB_MODEL), ("eval_tasks", "0")]), &sizes);
            assert_eq!(train(builder).0.unwrap().steps, 1);
        });
    });
}

#[test]
fn plugins_score_and_bring_tasks_inside_tokio() {
    inside_each_runtime(|| {
        let out = TempDir::new().unwrap();
        let builder =
            set(without_tasks(out.path()).plugins(["builtin:sql"]), &[("eval_tasks", "2"), ("max_steps", "1")]);
        assert_eq!(train(builder).0.unwrap().eval.after.unwrap().sampled.tasks, 2);

        let config = tiny(out.path()).plugins(["builtin:answer"]).build().unwrap();
        let scored = RolloutScorer::load(&config).unwrap().score(&task(3), &[Rollout::reply("#### 3")]);
        assert_eq!(scored[0].reward, Some(1.0));
        assert_eq!(RolloutSampler::load(config).unwrap().sample(&[task(3)], 2).unwrap().len(), 2);
    });
}

#[test]
fn a_server_is_played_inside_tokio_by_a_task_that_has_no_polls_left() {
    let server = servers::Server::start("server_http.py");
    let url = format!("{}/env/", server.url());
    inside_each_runtime(move || {
        use_up_polls();
        let out = TempDir::new().unwrap();
        let settings = [("env", url.as_str()), ("max_steps", "1"), ("max_turns", "1"), ("eval_tasks", "0")];
        let protocol = [("openenv.action.query", "c"), ("openenv.task_filter.task_id", "b")];
        let (summary, heard) = train(set(set(without_tasks(out.path()), &settings), &protocol));
        summary.unwrap();
        assert!(heard.steps[0].iter().all(|sample| sample.reward.is_some()), "{:?}", heard.warnings);
    });
}

#[test]
fn a_server_is_hosted_inside_tokio_by_a_task_that_has_no_polls_left() {
    let server = servers::Server::start("server_http.py");
    let url = format!("{}/env/", server.url());
    inside_each_runtime(move || {
        use_up_polls();
        let out = TempDir::new().unwrap();
        let settings = [("env", url.as_str()), ("max_turns", "1")];
        let protocol = [("openenv.action.query", "c"), ("openenv.task_filter.task_id", "b")];
        let config = set(set(without_tasks(out.path()), &settings), &protocol).build().unwrap();
        let host = EnvironmentHost::load(&config).unwrap();
        let (mut episode, _) = host.reset(ResetOptions::default()).unwrap();
        assert!(episode.step(Action::Reply(Message::new("assistant", "c"), StopReason::Stop)).unwrap().done);
    });
}

fn use_up_polls() {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    while std::pin::pin!(tokio::task::consume_budget()).poll(&mut context).is_ready() {}
}

/// As a task of each kind of runtime, where all that `work` makes is dropped too.
fn inside_each_runtime(work: impl Fn() + Clone + Send + 'static) {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.enable_time().build().unwrap();
        let work = work.clone();
        runtime.block_on(runtime.spawn(async move { work() })).unwrap();
    }
}
