//! TensorBoard and trackio are the real programs. Weights & Biases is a mock.

use std::env::var_os;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::mocks::judge::response;
use crate::mocks::service::{KEY, MockService, Request, hang, run_against, run_with};
use crate::support::{Project, TINY_MODEL, column};

fn python(script: &str) -> Command {
    let home = || PathBuf::from(var_os("HOME").unwrap()).join(".cache");
    let cache = var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let mut command = Command::new(cache.join("rollout-engine/trackers-venv/bin/python"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/trackers").join(script));
    command.envs([("HF_HUB_OFFLINE", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1"), ("GRADIO_ANALYTICS_ENABLED", "False")]);
    command.env("NO_PROXY", "127.0.0.1");
    command
}

/// Four steps, of which the last two are done twice: as after a kill, the run finds only the checkpoint of step 2.
fn run_and_redo_two_steps(url: &str, project: &Project) -> Vec<Value> {
    project.configure("save_steps = 2");
    let run = || run_against(url, KEY, project, "run --steps 4", 0);
    let first = run();
    for later in ["checkpoints/step-4", "adapter"] {
        fs::remove_dir_all(project.path("runs/default").join(later)).unwrap();
    }
    project
        .write("runs/default/summary.json", project.read("runs/default/summary.json").replace("finished", "running"));
    let second = run();
    assert!(second.contains("going on from runs/default/checkpoints/step-2"), "{second}");
    assert!(!(first + &second).contains("did not get"));
    column(&project.jsonl("runs/default/metrics.jsonl"), "/reward")
}

fn with<'a>(rows: impl IntoIterator<Item = &'a Value>, name: &str) -> Vec<Value> {
    rows.into_iter().filter(|row| row.get(name).is_some()).cloned().collect()
}

#[test]
fn tensorboard_loads_each_step_once() {
    let project = Project::tiny();
    project.configure("report_to = 'tensorboard'");
    let rewards = run_and_redo_two_steps(&MockService::start(|_, _| String::new()).url, &project);
    let output = python("read_tensorboard.py").arg(project.path("runs/default/tensorboard")).output();
    let output = output.expect("run scripts/setup");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let loaded: Value = serde_json::from_slice(&output.stdout).unwrap();

    let point = |step: u64, value: &Value| json!([step, f64::from(value.as_f64().unwrap() as f32)]);
    let expected: Value = (1..).zip(&rewards).map(|(step, reward)| point(step, reward)).collect();
    assert_eq!(loaded["scalars"]["train/reward"], expected);
    let eval = &project.json("runs/default/summary.json")["eval"];
    let expected = json!([point(0, &eval["before"]["reward"]), point(4, &eval["after"]["reward"])]);
    assert_eq!(loaded["scalars"]["eval/reward"], expected);
    let task = project.samples("runs/default", "train")[0]["task"]["id"].clone();
    let text = loaded["text"]["train/samples"][0][1].as_str().unwrap();
    assert!(text.starts_with(&format!("    task {}, reward ", task.as_str().unwrap())), "{text}");
}

#[test]
fn trackio_stores_each_step_once() {
    let project = Project::tiny();
    let store = Project::empty();
    let mut server = python("serve_trackio.py");
    server.env("TRACKIO_DIR", store.path("")).env("TRACKIO_WRITE_TOKEN", KEY);
    // It ends when its input does.
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("run scripts/setup");
    let mut answers = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let url = answers.next().expect("trackio did not start");

    project.configure("report_to = ['trackio']\nproject = 'letters'\nrun_name = 'first try'");
    let rewards = run_and_redo_two_steps(&url, &project);
    let refused = run_against(&url, "another-key", &project, "run --out runs/refused", 0);
    assert!(refused.contains("trackio did not get all of this run: it answered 400"), "{refused}");
    // The address that trackio prints has the token.
    run_against(&format!("{url}/?write_token={KEY}"), "", &project, "run --out runs/second", 0);

    server.stdin.take().unwrap().write_all(b"letters\n").unwrap();
    let runs: Vec<Value> = serde_json::from_str(&answers.next().unwrap()).unwrap();
    server.wait().unwrap();
    assert_eq!(column(&runs, "/name"), ["first try", "first try"]);
    let logs = runs.iter().map(|run| run["logs"].as_array().unwrap()).max_by_key(|logs| logs.len()).unwrap();
    let steps = with(logs, "train/reward");
    assert_eq!(
        (column(&steps, "/step"), column(&steps, "/train~1reward")),
        ([1, 2, 3, 4].map(Value::from).into(), rewards)
    );
    assert_eq!(column(&with(logs, "eval/reward"), "/step"), [0, 4]);
    let table = &steps[0]["train/samples"]["_value"];
    assert_eq!(table.as_array().unwrap().len(), 4);
    assert_eq!(table[0]["completion"], project.samples("runs/default", "train")[0]["completion"]);
}

/// A file of the stream, with each line where its offset puts it.
fn streamed(requests: &[Request], name: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for chunk in requests.iter().filter_map(|request| request.json()["files"].get(name).cloned()) {
        let offset = chunk["offset"].as_u64().unwrap() as usize;
        assert!(offset <= lines.len());
        lines.truncate(offset);
        lines.extend(chunk["content"].as_array().unwrap().iter().map(|line| line.as_str().unwrap().to_owned()));
    }
    lines
}

fn history(wandb: &MockService) -> Vec<Value> {
    streamed(&wandb.requests(), "wandb-history.jsonl").iter().map(|row| row.parse().unwrap()).collect()
}

fn answer_as_wandb(request: &Request, earlier: &[Request]) -> String {
    if request.line != "POST /graphql" {
        return response("200 OK", r#"{"data": null}"#);
    }
    let rows = streamed(earlier, "wandb-history.jsonl");
    let run = json!({
        "historyLineCount": rows.len(),
        "logLineCount": streamed(earlier, "output.log").len(),
        "historyTail": json!(Vec::from_iter(rows.last())).to_string(),
        "project": {"name": request.json()["variables"]["project"], "entity": {"name": "ada"}},
    });
    response("200 OK", &json!({"data": {"upsertBucket": {"bucket": run}}}).to_string())
}

/// It stores the first rows that it gets, but answers with an error.
fn mock_wandb() -> MockService {
    MockService::start(|request, earlier| {
        let is_first = request.line.ends_with("file_stream") && streamed(earlier, "wandb-history.jsonl").is_empty();
        if is_first { response("502 Bad Gateway", "") } else { answer_as_wandb(request, earlier) }
    })
}

#[test]
fn wandb_gets_one_run_with_each_step_once() {
    let project = Project::tiny();
    let wandb = mock_wandb();
    project.configure("report_to = 'wandb'\nwandb_entity = 'ada'");
    let rewards = run_and_redo_two_steps(&wandb.url, &project);

    let requests = wandb.requests();
    let rows = history(&wandb);
    let variables = &requests[0].json()["variables"];
    assert_eq!([&variables["name"], &variables["entity"]], ["default", "ada"]);
    let config: Value = variables["config"].as_str().unwrap().parse().unwrap();
    assert_eq!((&config["num_generations"], config.get("plugins")), (&json!({"value": 4}), None));
    let stream = format!("POST /files/ada/rollout-engine/{}/file_stream", variables["id"].as_str().unwrap());
    for request in &requests {
        assert!(request.line == stream || request.json()["variables"]["id"] == variables["id"]);
        assert_eq!(request.credentials, format!("Basic {}", BASE64_STANDARD.encode(format!("api:{KEY}"))));
    }
    assert_eq!(column(&rows, "/_step"), [0, 1, 2, 3, 4, 5]);
    assert_eq!(column(&rows, "/train~1global_step"), [0, 1, 2, 3, 4, 4]);
    assert_eq!(column(&rows[1..5], "/train~1reward"), rewards);
    assert_eq!(streamed(&requests, "output.log").iter().filter(|line| line.starts_with("train step 1, ")).count(), 4);
    assert_eq!(requests.last().unwrap().json(), json!({"complete": true, "exitcode": 0}));
}

#[test]
fn a_resumed_run_sends_the_steps_that_a_tracker_missed() {
    let project = Project::tiny();
    let wandb = mock_wandb();
    project.succeeds("run");
    project.configure("report_to = 'wandb'\nlog_completions = false");
    run_against(&wandb.url, KEY, &project, "run --steps 3", 0);
    let rewards = column(&project.jsonl("runs/default/metrics.jsonl"), "/reward");
    assert_eq!((rewards.len(), column(&with(&history(&wandb), "train/reward"), "/train~1reward")), (3, rewards));
    assert!(streamed(&wandb.requests(), "output.log").is_empty());
}

#[test]
fn wandb_takes_its_clients_variables_and_the_run_shows_its_address() {
    let project = Project::tiny();
    let wandb = mock_wandb();
    project.configure("report_to = 'wandb'");
    let variables = [
        ("WANDB_PROJECT", "my letters"),
        ("WANDB_ENTITY", "ada"),
        ("WANDB_NAME", "first try"),
        ("WANDB_RUN_ID", "job-7"),
        ("WANDB_RUN_GROUP", "sweep"),
        ("WANDB_JOB_TYPE", "train"),
        ("WANDB_NOTES", "a note"),
        ("WANDB_TAGS", "tiny,grpo"),
    ];
    let printed = run_with(&variables, &wandb.url, KEY, &project, "run", 0);
    let mut sent = wandb.requests()[0].json()["variables"].take();
    sent.as_object_mut().unwrap().remove("config");
    let expected = json!({
        "id": "job-7", "name": "first try", "project": "my letters", "entity": "ada",
        "groupName": "sweep", "jobType": "train", "notes": "a note", "tags": ["tiny", "grpo"],
    });
    assert_eq!(sent, expected);
    assert!(printed.contains(&format!("{}/ada/my%20letters/runs/job-7\n", wandb.url)), "{printed}");

    // Settings overrule variables. Another run with the same id adds its rows, once.
    for _ in 0..2 {
        let line = "run --out runs/second --set project=own --set run_name=second";
        run_with(&variables, &wandb.url, KEY, &project, line, 0);
    }
    let sent = wandb.requests().iter().rfind(|request| request.line == "POST /graphql").unwrap().json();
    assert_eq!([&sent["variables"]["project"], &sent["variables"]["name"]], ["own", "second"]);
    assert_eq!(column(&history(&wandb), "/train~1global_step"), [0, 1, 2, 2, 0, 1, 2, 2]);

    for (name, value) in [("WANDB_MODE", "ofline"), ("WANDB_PROJECT", "a/b"), ("WANDB_RUN_ID", "a?b")] {
        assert!(run_with(&[(name, value)], &wandb.url, KEY, &project, "run --out runs/refused", 2).contains(name));
    }
}

#[test]
fn wandb_gets_nothing_while_it_is_switched_off_and_the_figures_afterwards() {
    let project = Project::tiny();
    let wandb = mock_wandb();
    project.configure("report_to = 'wandb'");
    run_with(&[("WANDB_MODE", "disabled")], &wandb.url, KEY, &project, "run --steps 1", 0);
    run_with(&[("WANDB_DISABLED", "true")], &wandb.url, KEY, &project, "run --steps 1", 0);
    let printed = run_with(&[("WANDB_MODE", "offline")], &wandb.url, "", &project, "run", 0);
    assert!(wandb.requests().is_empty() && printed.contains("WANDB_MODE is offline"), "{printed}");

    run_against(&wandb.url, KEY, &project, "run", 0);
    let rows = history(&wandb);
    assert_eq!(column(&rows, "/train~1global_step"), [0, 1, 1, 2, 2]);
    let rewards = column(&project.jsonl("runs/default/metrics.jsonl"), "/reward");
    assert_eq!(column(&with(&rows, "train/reward"), "/train~1reward"), rewards);
    let eval = &project.json("runs/default/summary.json")["eval"];
    assert_eq!(rows[0]["eval/reward"], eval["before"]["reward"]);
    assert_eq!(rows[4]["eval/greedy/reward"], eval["after"]["greedy"]["reward"]);
}

/// The mock allows two requests a second. Other runs have used up the project's share when the first rows come.
#[test]
fn every_row_arrives_under_a_rate_limit() {
    let is_too_soon = |request: &Request, earlier: &[Request]| {
        earlier.iter().filter(|other| request.at - other.at < Duration::from_secs(1)).count() >= 2
    };
    let wandb = MockService::start(move |request, earlier| match earlier.len() {
        1 => response("429 Too Many Requests\r\nRateLimit-Reset: 3", ""),
        2..=4 => response("429 Too Many Requests\r\nRetry-After: 1", ""),
        _ if is_too_soon(request, earlier) => response("429 Too Many Requests", ""),
        _ => answer_as_wandb(request, &[]),
    });
    let project = Project::tiny();
    project.configure("report_to = 'wandb'");
    let printed = run_against(&wandb.url, KEY, &project, "run --steps 40 --set max_completion_length=1", 0);
    assert!(!printed.contains("did not get") && !printed.contains("cannot report"), "{printed}");
    let requests = wandb.requests();
    assert!((0..requests.len()).all(|index| !is_too_soon(&requests[index], &requests[..index])));
    assert!(requests[2].at - requests[1].at >= Duration::from_secs(3));
    assert_eq!(streamed(&requests[5..], "wandb-history.jsonl").len(), 42);
    assert_eq!(requests.last().unwrap().json()["complete"], true);
}

#[test]
fn trackers_get_no_absolute_path_and_no_plugins_config() {
    let project = Project::tiny();
    let server = mock_wandb();
    project.configure("report_to = ['trackio', 'wandb']\nsystem_prompt = '/no_think'");
    let line =
        format!("run --config {} --set plugins.probe.config.tasks=424243", project.path("engine.toml").display());
    run_against(&server.url, KEY, &project, &line, 0);
    let requests = server.requests();
    for route in ["POST /graphql", "POST /api/bulk_log"] {
        let body = &requests.iter().find(|request| request.line == route).unwrap().body;
        assert!(body.contains("tiny-llama") && body.contains("/no_think"), "{body}");
    }
    for private in [TINY_MODEL, project.path("").to_str().unwrap(), ":424243"] {
        assert!(requests.iter().all(|request| !request.body.contains(private)), "{private}");
    }
}

#[test]
fn trackers_that_fail_and_repeat_the_key_only_warn() {
    let project = Project::tiny();
    let echo = MockService::start(|request, _| response("401 Unauthorized", &format!("not {}", request.credentials)));
    project.configure("report_to = ['tensorboard', 'trackio', 'wandb']");
    project.write("runs/default/tensorboard", "a file is in the way");
    let printed = run_against(&echo.url, KEY, &project, "run", 0);
    for warning in [
        "TensorBoard did not get all of this run: cannot write in",
        "trackio did not get all of this run: it answered 401 Unauthorized: not [key]\n",
        "Weights & Biases did not get all of this run: it answered 401 Unauthorized: not Basic [key]\n",
    ] {
        assert!(printed.contains(warning), "{warning} in: {printed}");
    }
    assert_eq!(project.json("runs/default/summary.json")["status"], "finished");
}

#[test]
fn trackers_that_hang_are_left_behind() {
    let project = Project::tiny();
    let silent = MockService::start(|_, _| hang());
    project.configure("report_to = ['trackio', 'wandb']");
    let printed = run_against(&silent.url, KEY, &project, "run", 0);
    assert_eq!(printed.matches("did not get all of this run").count(), 2, "{printed}");
    assert_eq!(project.json("runs/default/summary.json")["status"], "finished");
}

#[test]
fn a_missing_key_or_an_unknown_tracker_is_refused() {
    let project = Project::tiny();
    let unused = MockService::start(|_, _| String::new());
    project.refuses("run --set report_to=mlflow", &["mlflow", "tensorboard"]);
    for (tracker, variable) in [("wandb", "WANDB_API_KEY"), ("trackio", "TRACKIO_WRITE_TOKEN")] {
        let printed = run_against(&unused.url, "", &project, &format!("run --set report_to={tracker}"), 2);
        assert!(printed.contains(&format!("{variable} is not set")), "{printed}");
    }
    assert!(unused.requests().is_empty() && !project.path("runs/default/metrics.jsonl").exists());
}

#[test]
fn the_supervised_steps_have_curves_of_their_own_on_the_same_axis() {
    let project = crate::runs::sft::with_examples("report_to = 'tensorboard'");
    project.succeeds("run");
    let output = python("read_tensorboard.py").arg(project.path("runs/default/tensorboard")).output().unwrap();
    let loaded: Value = serde_json::from_slice(&output.stdout).unwrap();
    let steps = |name: &str| column(loaded["scalars"][name].as_array().expect(name), "/0");
    assert_eq!(steps("sft/loss"), [1, 2, 3, 4]);
    assert_eq!(steps("train/loss"), [5, 6]);
    assert_eq!(steps("eval/loss"), [0, 4]);
    assert_eq!(steps("eval/reward"), [0, 4, 6]);
}
