//! The client against the real package, and against a mock of the HTTP dialect.

#[path = "../../../../../tests/openenv/servers.rs"]
mod servers;

use std::thread;
use std::time::Duration;

use rollout_sandbox::{Ending, Opening, Turn};
use serde_json::{Value, json};

use self::servers::Server;
use super::episode::RemoteEpisode;
use super::translator::Translator;
use super::{Remote, TaskListing};
use crate::Result;
use crate::plugins::Plugins;
use crate::types::{Environment, Failure, FailureKind, LogLine, Message, Prompt, StopReason, Task};

fn no_plugins() -> Plugins {
    Plugins::new(Vec::new(), Vec::new())
}

fn connect(url: &str, table: &str) -> Result<Remote> {
    Remote::connect(url, &toml::from_str(table).unwrap(), TaskListing::Required, &no_plugins())
}

fn dialect(flags: &str, table: &str) -> (Server, Result<Remote>) {
    let server = Server::start(format!("server_http.py {flags}").trim());
    let remote = connect(&format!("{}/env/", server.url()), table);
    (server, remote)
}

fn task(remote: &Remote) -> Task {
    remote.tasks().first().cloned().unwrap_or(Task::new("0", Prompt::Text(String::new())))
}

fn begin(remote: &Remote, seed: u64) -> Result<(Box<dyn Environment + '_>, Prompt), Failure> {
    let mut session = remote.session(seed, &no_plugins());
    let prompt = session.reset(&task(remote))?.prompt;
    Ok((session, prompt))
}

fn say(session: &mut dyn Environment, text: &str) -> Result<Turn, Failure> {
    session.step(&Message::new("assistant", text), StopReason::Stop)
}

fn first_turn(remote: &Remote, text: &str) -> Result<Turn, FailureKind> {
    say(&mut *begin(remote, 0).unwrap().0, text).map_err(|failure| failure.kind)
}

fn chat(text: &str) -> Prompt {
    Prompt::Chat(vec![Message::new("user", text)])
}

#[test]
fn a_server_that_offers_no_tools_is_sent_no_calls() {
    let server = Server::start("server.py");
    let remote = connect(&server.url(), "").unwrap();
    let mut reply = Message::new("assistant", "<function=f>{}</function>");
    reply.extra.insert("tool_calls".into(), json!([{"function": {"name": "f", "arguments": {}}}]));
    let with_calls = begin(&remote, 0).unwrap().0.step(&reply, StopReason::Stop).unwrap();
    assert_eq!(with_calls.messages, first_turn(&remote, &reply.content).unwrap().messages);
}

#[test]
fn episodes_queue_for_the_real_servers_only_session() {
    let server = Server::start("server.py");
    let remote = connect(&server.url(), "retries = 0\nreset.word = 'z'").unwrap();
    let play = |seed| {
        let (mut session, prompt) = begin(&remote, seed).unwrap();
        assert_eq!(prompt, chat(&format!("Say z {}", seed % 10)));
        let turn = say(&mut *session, "za").unwrap();
        assert_eq!((turn.reward, turn.done, turn.metrics), (0.25, false, vec![("share".into(), 0.5)]));
        assert_eq!(turn.messages, [Message::new("user", "Again")]);
        // The others are dropped half-way.
        assert!(seed % 2 == 0 || say(&mut *session, "z").unwrap().done);
    };
    thread::scope(|scope| (0..128).for_each(|seed| drop(scope.spawn(move || play(seed)))));
    assert_eq!(first_turn(&remote, "please raise"), Err(FailureKind::Plugin));
    let misfit = connect(&server.url(), "action.unknown = 1\ninvalid_action_reward = -1").unwrap();
    assert_eq!(first_turn(&misfit, "z").unwrap().reward, -1.0);

    let _held = begin(&remote, 0).unwrap();
    let other = connect(&format!("ws://127.0.0.1:{}/ws", server.port), "capacity_timeout = '200ms'").unwrap();
    let failure = begin(&other, 0).err().unwrap();
    assert!(failure.kind == FailureKind::Unavailable && failure.message.contains("full"), "{failure}");
    let refusal = connect(&server.url(), "transport = 'http'").err().unwrap();
    assert!(refusal.is_input() && refusal.to_string().contains("stateless"), "{refusal}");
}

#[test]
fn a_restart_fails_the_episode_under_way_and_no_later_one() {
    let server = Server::start("server.py");
    let port = server.port;
    let remote = connect(&server.url(), "retries = 30").unwrap();
    let impatient = connect(&server.url(), "retries = 1").unwrap();
    let (mut session, _) = begin(&remote, 0).unwrap();
    drop(server);
    assert_eq!(say(&mut *session, "z").unwrap_err().kind, FailureKind::Unavailable);
    assert_eq!(begin(&impatient, 0).err().unwrap().kind, FailureKind::Unavailable);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| first_turn(&remote, "z"));
        let _server = Server::start(&format!("server.py --port {port} --ping 2"));
        assert_eq!(waiting.join().unwrap().unwrap().reward, 0.5);

        // Pings are answered while the model samples.
        let (mut session, _) = begin(&remote, 0).unwrap();
        thread::sleep(Duration::from_secs(6));
        assert_eq!(say(&mut *session, "z").unwrap().reward, 0.5);
    });
}

#[test]
fn settings_map_the_http_dialect() {
    let table = r#"
        task_filter.difficulty = ["hard", "expert"]
        reset = { level = "{task.difficulty}", start = "{seed}" }
        prompt = '{observation.arguments}{observation.hint.text} as {"a": 1}'
        chat = false
        reply_after = "SQL:"
        action = { query = "{reply}", task = "is {task.id}" }
        metrics.sessions = "info.sessions"
    "#;
    let (_server, remote) = dialect("", table);
    let remote = remote.unwrap();
    assert_eq!(remote.tasks().iter().map(|task| &task.id).collect::<Vec<_>>(), ["b", "c"]);
    for _ in 0..3 {
        let (mut session, prompt) = begin(&remote, 7).unwrap();
        assert_eq!(prompt, Prompt::Text(r#"{"seed":7,"task_id":"b","level":"hard","start":7} as {"a": 1}"#.into()));
        let turn = say(&mut *session, r#"So. SQL: "{seed}" "#).unwrap();
        assert_eq!(turn.messages[0].content, r#"{"action":{"query":"\"{seed}\"","task":"is b"}}"#);
        assert_eq!((turn.reward, turn.metrics), (1.0, vec![("sessions".into(), 1.0)]));
    }
}

#[test]
fn each_fault_has_its_kind_and_none_is_a_reward() {
    let table = "timeout = '3s'\nreply_is_json = true\nmetrics.requests = 'info.requests'";
    let (_server, remote) = dialect("", table);
    let remote = remote.unwrap();
    let query = |query: &str| first_turn(&remote, &format!("```json\n{}\n```", json!({"query": query})));
    assert_eq!(query("busy").unwrap().metrics, [("requests".into(), 3.0)]);
    assert_eq!(query("broken"), Err(FailureKind::Plugin));
    assert_eq!(query("forget"), Err(FailureKind::Unavailable));
    assert_eq!(query("slow"), Err(FailureKind::Plugin));
    assert_eq!(query("nan"), Err(FailureKind::Invalid));
    assert_eq!(first_turn(&remote, "{}"), Err(FailureKind::Plugin));
    assert_eq!(first_turn(&remote, "no JSON"), Err(FailureKind::Plugin));
}

#[test]
fn a_server_or_setting_that_cannot_work_is_refused() {
    // Cargo sets this variable for tests.
    let header = "headers_env.Authorization = 'CARGO_PKG_NAME'";
    let token = env!("CARGO_PKG_NAME");
    assert!(dialect(&format!("--token {token}"), header).1.is_ok());
    for (flags, table, words) in [
        ("--state none", "", "stateless"),
        ("--state shared", "", "stateless"),
        ("--token other", header, "401 [key] is wrong"),
        ("", "headers_env.Authorization = 'NO_SUCH_VARIABLE'", "NO_SUCH_VARIABLE"),
        ("", "task_filter.difficulty = 'mild'", "none of the 3 tasks"),
        ("", "transport = 'websocket'", "WebSocket at /ws"),
        ("", "translator = 'absent'", "`plugin_paths`"),
    ] {
        let refusal = dialect(flags, table).1.err().unwrap();
        assert!(refusal.is_input() && refusal.to_string().contains(words), "{refusal}");
    }
    let (_server, remote) = dialect("", "prompt = '{observation.typo}'");
    assert!(begin(&remote.unwrap(), 0).err().unwrap().message.contains(r#"["arguments", "hint"]"#));
}

/// Shows the query that the server got, sends replies in capitals, and gives up on an empty one.
struct Shouter;

impl Environment for Shouter {
    fn reset(&mut self, _: &Task) -> Result<Opening, Failure> {
        Ok(Opening::new(Prompt::Chat(Vec::new())))
    }

    fn step(&mut self, message: &Message, _: StopReason) -> Result<Turn, Failure> {
        let content = match (message.role.as_str(), message.content.as_str()) {
            ("action", "") => return Ok(Turn::end().with_reward(-1.0)),
            ("action", reply) => json!({"query": reply.to_uppercase()}).to_string(),
            (_, answer) => answer.parse::<Value>().unwrap()["observation"]["action"]["query"].to_string(),
        };
        Ok(Turn::say(content).with_reward(0.25))
    }

    fn finish(&mut self, _: StopReason) -> Result<Ending, Failure> {
        Ok(Ending::new(2.0))
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        Vec::new()
    }
}

#[test]
fn a_translator_stands_between_the_server_and_the_model() {
    let (_server, remote) = dialect("", "");
    let remote = remote.unwrap();
    let mut session = RemoteEpisode::new(&remote, 0, Some(Translator(Box::new(Shouter))));
    assert_eq!(session.reset(&task(&remote)).unwrap().prompt, chat("null"));
    let turn = say(&mut session, "hi").unwrap();
    assert_eq!((turn.messages[0].content.as_str(), turn.reward), ("\"HI\"", 1.5));
    assert_eq!(say(&mut session, "").unwrap(), Turn::end().with_reward(-1.0));
    assert_eq!(session.finish(StopReason::Stop).unwrap().reward, 2.0);
}
