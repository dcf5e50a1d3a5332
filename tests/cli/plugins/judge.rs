//! `models.judge`, against a local mock.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{fs, thread};

use rollout_engine::{Config, FileScores};
use serde_json::{Value, json};

use crate::mocks::judge::{MockJudge, completion, error, response, says};
use crate::plugins::host_models::{asking, assert_fails, score, vowels, write_rows};
use crate::runs::resume::copy_fixture;
use crate::support::{PROBE, Project, TINY_MODEL, column};

const KEY: &str = "sk-0123456789";
const ASKS_ON_INIT: &str = "on_init = 'judge a'";

fn question() -> Value {
    asking("judge", &["Is it good?"], json!({}))
}

fn ask(judge: &MockJudge, rows: &[Value], flags: &str) -> Vec<Value> {
    let (outcomes, stderr) = score(&vowels(), rows, &format!("{} {flags}", flags_for(judge)));
    assert!(!format!("{outcomes:?} {stderr}").contains(KEY), "{outcomes:?} {stderr}");
    outcomes
}

/// With the bare plugin, which obeys each reply as a command.
fn judged(config: &str) -> Project {
    let project = Project::tiny();
    project.write("rewards/bare.wasm", fs::read(crate::plugins::grants::BARE).expect("run scripts/build-guests"));
    project.configure(&format!("plugins.bare = {{ models = true, timeout = '1m', config = {{ {config} }} }}"));
    project
}

fn flags_for(judge: &MockJudge) -> String {
    format!(
        "ENGINE_TEST_SECRET={KEY} --set models.judge.api_key_env=ENGINE_TEST_SECRET --set models.judge.url={}",
        judge.url
    )
}

#[test]
fn the_chat_and_its_options_go_out_and_the_reply_comes_back() {
    let calls = json!([{"id": "call_1", "type": "function", "function": {"name": "grade", "arguments": "{}"}}]);
    let calling = completion(json!({"role": "assistant", "content": null, "tool_calls": calls}), "tool_calls");
    let judge = MockJudge::start(move |earlier, _| if earlier == 0 { says("good") } else { calling.clone() });

    let outcome = ask(&judge, &[question()], "--set models.judge.model=big").remove(0);
    let note = r#"{"finish_reason":"stop"}"#;
    assert_eq!(outcome, json!({"value": 0.5, "metrics": {"assistant": 1.0}, "note": note, "error": null}));
    let request = judge.requests().remove(0);
    assert!(request.head.starts_with("POST /v1/chat/completions ") && request.head.contains(&format!("Bearer {KEY}")));
    let messages = json!([{"role": "user", "content": "Is it good?"}]);
    assert_eq!(request.body, json!({"model": "big", "messages": messages}));

    let tools = json!([{"type": "function", "function": {"name": "grade"}}]);
    let mut row = asking("judge", &["a"], json!({"temperature": 0.5, "max_tokens": 7, "tools": tools}));
    row["completion"][0] = json!({"role": "assistant", "content": "", "tool_calls": calls, "finish_reason": "stop"});
    let flags = format!("--set models.judge.url={}/chat/completions/", judge.url);
    let extra: Value = ask(&judge, &[row], &flags)[0]["note"].as_str().unwrap().parse().unwrap();
    assert_eq!(extra, json!({"tool_calls": calls, "finish_reason": "tool_calls"}));
    let request = judge.requests().remove(1);
    assert!(request.head.starts_with("POST /v1/chat/completions "));
    let messages = json!([{"role": "assistant", "content": "", "tool_calls": calls}]);
    assert_eq!(
        request.body,
        json!({"messages": messages, "temperature": 0.5, "max_completion_tokens": 7, "tools": tools})
    );

    let flags =
        ["temperature=0", "max_tokens=9", "max_tokens_field=max_tokens"].map(|it| format!("--set models.judge.{it}"));
    ask(&judge, &[question()], &flags.join(" "));
    let body = judge.requests().remove(2).body;
    assert_eq!([&body["temperature"], &body["max_tokens"]], [&json!(0.0), &json!(9)]);
}

#[test]
fn a_bad_question_is_refused_unsent() {
    let judge = MockJudge::start(|_, _| says("a"));
    let with_option = |name: &str| asking("judge", &["a"], json!({name: "a"}));
    let mut rows = ["url", "model", "api_key", "headers", "stream", "messages"].map(with_option).to_vec();
    rows.extend([asking("judge", &[], json!({})), asking("judge", &[&"a".repeat(1 << 20)], json!({}))]);
    let outcomes = ask(&judge, &rows, "");
    outcomes[..6].iter().for_each(|outcome| assert_fails(outcome, "plugin", "has no option"));
    assert_fails(&outcomes[6], "plugin", "one message");
    assert_fails(&outcomes[7], "plugin", "1 MiB");
    assert!(judge.requests().is_empty());
    assert_fails(&score(&vowels(), &[question()], "").0[0], "unavailable", "[models.judge]");
}

#[test]
fn passing_faults_are_retried_after_a_pause() {
    let judge = MockJudge::start(|earlier, _| match earlier {
        0 => String::new(),
        1 => says("cut short").split("cut short").next().unwrap().to_owned(),
        2 => error("408 Request Timeout\r\nRetry-After: 0", "late"),
        3 => error("503 Service Unavailable\r\nRetry-After: 0", "loading"),
        4 => error("429 Too Many Requests\r\nRetry-After: 1", "slow down"),
        _ => says("a"),
    });
    assert_eq!(ask(&judge, &[question()], "--set models.judge.retries=5")[0]["value"], 1.0);
    let requests = judge.requests();
    let pause = |after: usize| (requests[after + 1].at - requests[after].at).as_millis();
    assert!(requests.len() == 6 && pause(0) >= 375 && pause(1) >= 750 && pause(4) >= 1000);
}

#[test]
fn a_rate_limit_is_waited_out_past_the_retries_and_the_plugins_time_limit() {
    let judge = MockJudge::start(|earlier, _| match earlier {
        0 => error("429 Too Many Requests\r\nRetry-After: 6", "slow down"),
        1..6 => error("429 Too Many Requests\r\nRetry-After: 3600\r\nretry-after-ms: 10", "slow down"),
        _ => says("a"),
    });
    assert_eq!(ask(&judge, &[question()], "--set plugins.vowels.models_timeout=5s")[0]["value"], 1.0);
    let requests = judge.requests();
    assert!(requests.len() == 7 && requests[1].at - requests[0].at >= Duration::from_secs(6));
}

/// `unavailable` would drop the group, and with it the reply's chance to rank last.
#[test]
fn a_failure_that_one_reply_brings_about_is_no_outage() {
    let judge = MockJudge::start(|_, request| match request.body["messages"][0]["content"].as_str().unwrap() {
        "crash" => error("500 Internal Server Error\r\nRetry-After: 0", "the context is too long"),
        "forbidden" => error("403 Forbidden", "flagged"),
        "huge" => error("429 Too Many Requests", "Request too large for this model"),
        _ => says("a"),
    });
    let project = judged(ASKS_ON_INIT);
    for reply in ["crash", "forbidden", "huge"] {
        project.write("rows.jsonl", json!({"completion": format!("judge {reply}")}).to_string());
        let line = format!("score rows.jsonl --plugins rewards/bare.wasm {}", flags_for(&judge));
        let row: Value = project.succeeds(&line).stdout.parse().unwrap();
        assert_fails(&row["plugins"]["bare"], "plugin", "the judge");
    }
}

#[test]
fn no_fault_becomes_a_score_or_shows_the_key() {
    let quoted = format!("with Bearer {KEY}");
    for (reply, attempts, kind, words) in [
        (error("500 Internal Server Error\r\nRetry-After: 0", &quoted), 4, "unavailable", "Bearer [key]"),
        (error("429 Too Many Requests\r\nRetry-After: 3600", "quota"), 1, "unavailable", "`models_timeout`"),
        (error("503 Down\r\nRetry-After: Fri, 31 Dec 2100 23:59:59 GMT", ""), 1, "unavailable", "`models_timeout`"),
        (error("400 Bad Request", "the context is too long"), 1, "plugin", "the context is too long"),
        (response("429 Too Many Requests", r#"{"error": {"code": "insufficient_quota"}}"#), 1, "unavailable", "quota"),
        (error("401 Unauthorized", &quoted), 1, "unavailable", "api_key_env"),
        (error("404 Not Found", "no such model"), 1, "unavailable", "no such model"),
        (response("307 Temporary Redirect\r\nLocation: /other", ""), 1, "unavailable", "307"),
        (response("200 OK", "<html>"), 1, "unavailable", "no chat completion"),
        (response("200 OK", r#"{"choices": []}"#), 1, "unavailable", "no chat completion"),
        (says(&"a".repeat(4 << 20)), 1, "unavailable", "4 MiB"),
    ] {
        let judge = MockJudge::start(move |_, _| reply.clone());
        assert_fails(&ask(&judge, &[question()], "")[0], kind, words);
        assert_eq!(judge.requests().len(), attempts, "{words}");
    }
    let echo = MockJudge::start(move |_, _| completion(json!({"role": "assistant", "refusal": quoted}), "stop"));
    assert!(ask(&echo, &[question()], "")[0]["note"].as_str().unwrap().contains("Bearer [key]"));
}

#[test]
fn a_silent_judge_runs_into_either_time_limit() {
    let judge = MockJudge::start(|_, _| {
        loop {
            thread::park();
        }
    });
    let flags = "--set models.judge.timeout=100ms --set models.judge.retries=1";
    assert_fails(&ask(&judge, &[question()], flags)[0], "unavailable", "attempt 2: no answer");
    let flags = "--set plugins.vowels.models_timeout=100ms";
    assert_fails(&ask(&judge, &[question()], flags)[0], "unavailable", "`models_timeout`");
}

#[test]
fn waiting_guests_hold_no_thread_and_calls_at_once_are_limited() {
    let together = Barrier::new(6);
    let open = AtomicUsize::new(0);
    let most = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&most);
    let judge = MockJudge::start(move |_, _| {
        seen.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
        together.wait();
        thread::sleep(Duration::from_millis(100));
        open.fetch_sub(1, SeqCst);
        says("a")
    });
    let outcomes = ask(&judge, &vec![question(); 18], "--set threads=1 --set models.judge.max_concurrent_calls=6");
    assert_eq!((column(&outcomes, "/value"), most.load(SeqCst)), (vec![json!(1.0); 18], 6));
}

#[test]
fn queueing_behind_other_guests_is_off_the_clock() {
    let judge = MockJudge::start(|_, _| {
        thread::sleep(Duration::from_millis(100));
        says("a")
    });
    let flags = "--set models.judge.max_concurrent_calls=1 --set plugins.vowels.models_timeout=4s";
    assert_eq!(column(&ask(&judge, &vec![question(); 50], flags), "/value"), [1.0; 50]);
}

#[test]
fn a_run_asks_the_judge_keeps_no_key_and_does_not_start_in_an_outage() {
    let project = judged(ASKS_ON_INIT);
    let judge = MockJudge::start(|_, _| says("a"));
    project.succeeds(&format!("run --out r --steps 1 {}", flags_for(&judge)));
    assert!(judge.requests().len() > 8);
    assert!(project.read("r/config.toml").contains("ENGINE_TEST_SECRET"));
    for file in ["config.toml", "samples.jsonl", "metrics.jsonl", "summary.json"] {
        assert!(!project.read(&format!("r/{file}")).contains(KEY));
    }

    let judge = MockJudge::start(|earlier, _| if earlier == 0 { says("a") } else { error("404 Not Found", "typo") });
    let stderr = project.exits(&format!("run {}", flags_for(&judge)), 1).stderr;
    assert!(stderr.contains("`bare` cannot score") && stderr.contains("typo"), "{stderr}");
    assert!(!project.path("runs/default").exists());
}

#[test]
fn a_refusal_ends_a_run_before_its_first_step() {
    // The made-up reply is no command, so this plugin does not ask the judge about it.
    let silent = judged("");
    for (status, words) in
        [("400 Bad Request", "no such"), ("401 Unauthorized", "api_key_env"), ("404 Not Found", "no such")]
    {
        let judge = MockJudge::start(move |_, _| error(status, "no such model"));
        let stderr = silent.exits(&format!("run {}", flags_for(&judge)), 1).stderr;
        assert!(stderr.contains(status) && stderr.contains(words) && !silent.path("runs/default").exists(), "{stderr}");
    }

    let asking = judged(ASKS_ON_INIT);
    let judge =
        MockJudge::start(|earlier, _| if earlier == 0 { says("a") } else { error("400 Bad Request", "no seed") });
    let stderr = asking.exits(&format!("run {}", flags_for(&judge)), 1).stderr;
    assert!(stderr.contains("no seed") && !asking.path("runs/default").exists(), "{stderr}");
}

#[test]
fn a_run_of_the_release_resumes_with_the_judge_settings_that_it_began_with() {
    let project = Project::empty();
    copy_fixture(&project, "run-v1-repeats", "r");
    project.write("probe.wasm", fs::read(PROBE).unwrap());
    project.write("bare.wasm", fs::read(crate::plugins::grants::BARE).unwrap());
    let bare = format!("plugins.bare = {{ models = true, timeout = '1m', config = {{ {ASKS_ON_INIT} }} }}\n");
    project.write("r/engine.toml", bare + &project.read("r/engine.toml"));
    let judge = MockJudge::start(|_, _| says("a"));
    let inputs = format!("--model {TINY_MODEL} --set data=r/rows.jsonl --plugins probe.wasm bare.wasm");
    let run = format!("run --config r/engine.toml --out r {inputs} {}", flags_for(&judge));

    project.succeeds(&format!("{run} --steps 3 --dry-run --set plugins.bare.enabled=false"));
    for steps in [3, 4] {
        let stderr = project.succeeds(&format!("{run} --steps {steps}")).stderr;
        assert!(stderr.contains("going on from") && !stderr.contains("ignores the change"), "{stderr}");
        let body = judge.requests().pop().unwrap().body;
        assert_eq!([&body["temperature"], &body["max_tokens"]], [&json!(0.0), &json!(1024)]);
    }
    let stderr = project.exits(&format!("{run} --steps 5 --set models.judge.temperature=1"), 2).stderr;
    assert!(stderr.contains("models.judge.temperature"), "{stderr}");
}

#[test]
fn the_models_work_inside_a_tokio_program() {
    let project = vowels();
    let judge = MockJudge::start(|_, _| says("a"));
    write_rows(&project, &[question(), asking("embed", &["a"], json!({}))]);
    let config = Config::builder().file(project.path("engine.toml")).unwrap().set("models.judge.url", &judge.url);
    let config = config.unwrap().build().unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let rows = FileScores::open(project.path("rows.jsonl"), &config).unwrap();
        assert_eq!(rows.map(|row| row.reward.map(f64::round)).collect::<Vec<_>>(), [Some(1.0); 2]);
    });
}
