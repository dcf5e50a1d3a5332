//! `engine run --env URL`, against a server built with the `openenv` package.

#[path = "../../openenv/servers.rs"]
mod servers;

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use self::servers::Server;
use crate::plugins::host_models::assert_fails;
use crate::support::{Project, TINY_MODEL, column, mean};

fn project() -> Project {
    let project = Project::empty();
    let settings = "prompts_per_step = 2\nnum_generations = 4\nmax_completion_length = 4\neval_tasks = 3";
    project.write("engine.toml", format!("model = {TINY_MODEL:?}\n{settings}"));
    project
}

#[test]
fn training_learns_through_a_restart_of_the_server() {
    let project = project();
    // A step is 128 turns, so this is in the third.
    let mut server = Server::start("server.py --capacity 64 --crash-at 300");
    let line = format!(
        "run --env {} --out r --steps 60 --set learning_rate=0.01 --set prompts_per_step=4 --set num_generations=16 \
         --set eval_tasks=0 --set openenv.retries=20",
        server.url()
    );
    thread::scope(|scope| {
        let run = scope.spawn(|| project.succeeds(&line));
        while server.process.try_wait().unwrap().is_none() && !run.is_finished() {
            thread::sleep(Duration::from_millis(20));
        }
        assert!(!run.is_finished(), "the run ended before the server did");
        let _restarted = Server::start(&format!("server.py --capacity 64 --port {}", server.port));
        run.join().unwrap();
    });
    let steps = project.jsonl("r/metrics.jsonl");
    let failed: Vec<_> = steps.iter().map(|step| step["rewards/openenv/failures"].as_f64() > Some(0.0)).collect();
    assert!(steps.len() == 60 && failed[2] && !failed[4..].contains(&true), "{failed:?}");
    let reward = |steps| mean(&column(steps, "/rewards~1openenv~1mean"));
    assert!(reward(&steps[50..]) > reward(&steps[..2]) + 0.5, "{} at the end", reward(&steps[50..]));
}

#[test]
fn a_server_with_one_session_plays_every_episode() {
    let project = project();
    let server = Server::start("server.py");
    project.succeeds(&format!("run --env {} --out r --steps 2 --set openenv.retries=0", server.url()));
    assert_eq!(project.samples("r", "train").len(), 16);
    assert_eq!(mean(&column(&project.jsonl("r/metrics.jsonl"), "/rewards~1openenv~1failures")), 0.0);
    project.refuses(&format!("run --env {} --set openenv.transport=http", server.url()), &["stateless"]);
}

#[test]
fn a_secret_in_the_settings_is_refused_and_not_repeated() {
    for flag in [
        "--env http://me:hunter2@127.0.0.1",
        "--env ws://127.0.0.1/?key=hunter2",
        "--env me:hunter2@127.0.0.1",
        "--set openenv=http://me:hunter2@127.0.0.1",
        "--set openenv.headers.Authorization=hunter2",
        "--set openenv.headers=hunter2",
        "--set openenv.headers_env.Authorization=hunter2",
    ] {
        let said = project().exits(&format!("run {flag}"), 2).stderr;
        assert!(said.contains("env") && !said.contains("hunter2"), "{said}");
    }
}

/// The mock answers task a's first step only once an episode of task b has reached its third.
#[test]
fn a_slow_episode_holds_up_no_other_over_the_http_dialect() {
    let project = project();
    let server = Server::start("server_http.py");
    project.configure("openenv = { task_filter.task_id = ['a', 'b'], action.query = '{task.id}', weight = 0.5 }");
    let limits = "--steps 1 --set max_turns=3 --set eval_tasks=0 --set threads=1";
    project.succeeds(&format!("run --env {}/env --out r {limits}", server.url()));
    let samples = project.samples("r", "train");
    assert_eq!(column(&samples, "/reward"), [1.5; 8]);
    assert_eq!(column(&samples, "/task/id").iter().filter(|id| *id == "a").count(), 4);
}

/// Plays one step of three turns with a task for each row. Gives the server's outcome for each task's first episode.
fn outcomes(url: &str, rows: &[Value], table: &str) -> Vec<Value> {
    let project = project();
    let line = |row: &Value| format!("{}\n", json!({"prompt": row, "row": row}));
    project.write("rows.jsonl", rows.iter().map(line).collect::<String>());
    project.configure(&format!("max_turns = 3\n[openenv]\nmax_failed_steps = 0\n{table}"));
    let batch = format!("--set prompts_per_step={} --set num_generations=2 --set eval_tasks=0", rows.len());
    project.succeeds(&format!("run --env {url} --data rows.jsonl --out r --steps 1 {batch}"));
    let samples = project.samples("r", "train");
    let of_task = |row: &Value| samples.iter().find(|sample| sample["task"]["data"]["row"] == *row).unwrap();
    rows.iter().map(|row| of_task(row)["plugins"]["openenv"].clone()).collect()
}

fn paid(scripts: &[&str], table: &str) -> Vec<Value> {
    let server = Server::start("server_http.py");
    let table =
        format!("prompt = 'Go'\nfeedback = 'On'\naction = {{ query = 'pay', script = '{{task.row}}' }}\n{table}");
    outcomes(&format!("{}/env", server.url()), &Vec::from_iter(scripts.iter().map(|it| json!(it))), &table)
}

#[test]
fn an_episode_whose_last_reward_is_null_has_no_score_and_a_truncated_one_is_marked() {
    let outcomes = paid(&["0.5 null done", "null null null", "1 1 null", "null 2 done", "1 1 1"], "");
    assert_fails(&outcomes[0], "invalid", "last reward is null");
    assert_fails(&outcomes[1], "invalid", "`max_turns` cut the episode short");
    assert_fails(&outcomes[2], "invalid", "last reward is null");
    assert_eq!(column(&outcomes[3..], "/value"), [2.0, 3.0]);
    assert_eq!(column(&outcomes[3..], "/metrics/truncated"), [0.0, 1.0]);
    assert_eq!(column(&outcomes[3..], "/metrics/null_rewards"), [1.0, 0.0]);
}

#[test]
fn stalling_does_not_escape_a_negative_outcome() {
    // The loser is paid in the turn in which the other is cut short.
    let scripts = ["0 0 0", "0 0 -1 done"];
    let outcomes = paid(&scripts, "");
    assert_fails(&outcomes[0], "invalid", "may have escaped a negative reward");
    assert_eq!(outcomes[1]["value"], -1.0);
    assert_eq!(column(&paid(&scripts, "score_truncated = true"), "/value"), [0.0, -1.0]);
}

#[test]
fn a_resumed_run_remembers_that_the_server_pays_negative_outcomes() {
    let project = project();
    let server = Server::start("server_http.py");
    project.write(
        "rows.jsonl",
        ["0 0 0", "0 0 -1 done"].map(|row| json!({"prompt": row, "row": row}).to_string()).join("\n"),
    );
    project.configure("max_turns = 3\n[openenv]\nprompt = 'Go'\nfeedback = 'On'\nrange = [-2, 0]");
    project.configure("action = { query = 'pay', script = '{task.row}' }");
    let flags = "--data rows.jsonl --out r --set prompts_per_step=1 --set eval_tasks=0";
    for steps in 2..=4 {
        project.succeeds(&format!("run --env {}/env {flags} --steps {steps}", server.url()));
    }
    let rewards = column(&project.jsonl("r/metrics.jsonl")[2..], "/reward");
    assert!(rewards == [-1.0, -2.0] || rewards == [-2.0, -1.0], "{rewards:?}");
}

/// `unavailable` would drop the group, and with it the action's chance to rank last.
#[test]
fn an_action_that_breaks_or_hangs_its_session_is_no_outage() {
    let server = Server::start("server_http.py --state hidden");
    let rows = ["broken", "hang up"].map(Value::from);
    for outcome in outcomes(&format!("{}/env", server.url()), &rows, "action.query = '{task.row}'") {
        assert_fails(&outcome, "plugin", "failed");
    }

    let server = Server::start("server.py --capacity 8");
    let rows = ["please hang", "raise"].map(Value::from);
    let outcomes =
        outcomes(&server.url(), &rows, "timeout = '5s'\naction.message = '{task.row}'\nreset.word = '{task.row}'");
    assert_fails(&outcomes[0], "plugin", "`openenv.timeout`");
    assert_fails(&outcomes[1], "task", "as asked");
}
