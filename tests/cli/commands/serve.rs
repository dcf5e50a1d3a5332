//! `engine serve`, with the quiz on a free loopback port.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::{Value, json};
use tungstenite::{Message, WebSocket, client::IntoClientRequest};

use crate::commands::play::{quiz, read_call};
use crate::support::{Project, column};

struct Server {
    process: Child,
    address: String,
    project: Project,
}

impl Server {
    fn start(flags: &str) -> Self {
        Self::of(quiz(), flags)
    }

    fn of(project: Project, flags: &str) -> Self {
        Self::launch(Command::new(env!("CARGO_BIN_EXE_engine")), project, flags)
    }

    fn launch(mut command: Command, project: Project, flags: &str) -> Self {
        command.args(["serve", "--port", "0"]).args(flags.split_whitespace()).current_dir(project.path(""));
        let mut server = Self { process: command.stdout(Stdio::piped()).spawn().unwrap(), address: "".into(), project };
        let url = BufReader::new(server.process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        server.address = format!("127.0.0.1:{}", url.strip_prefix("http://127.0.0.1:").expect("loopback"));
        server
    }

    fn stream(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    fn connect(&self) -> Client {
        self.connect_with(&[]).unwrap()
    }

    fn connect_with(&self, headers: &[(&'static str, &str)]) -> Result<Client, String> {
        let mut request = format!("ws://{}/ws", self.address).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        tungstenite::client(request, self.stream()).map(|(socket, _)| Client(socket)).map_err(|error| error.to_string())
    }

    fn http(&self, method_and_path: &str) -> (u16, Value) {
        let mut stream = self.stream();
        let mut response = String::new();
        write!(stream, "{method_and_path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.parse().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Client(WebSocket<TcpStream>);

impl Client {
    /// Gives the reply's `data`.
    fn send(&mut self, message: impl Into<Message>) -> Value {
        self.0.send(message.into()).unwrap();
        self.0.read().unwrap().to_text().unwrap().parse::<Value>().unwrap()["data"].take()
    }

    fn ask(&mut self, kind: &str, data: Value) -> Value {
        self.send(json!({"type": kind, "data": data}).to_string())
    }

    fn say(&mut self, message: &str) -> Value {
        self.ask("step", json!({"message": message}))
    }

    fn is_closed(&mut self) -> bool {
        self.0.read().unwrap().is_close()
    }
}

#[track_caller]
fn assert_error(data: &Value, code: &str, words: &str) {
    assert!(data["code"] == code && data["message"].as_str().unwrap().contains(words), "{data}");
    assert!(data.get("reward").is_none());
}

#[test]
fn the_openenv_client_plays() {
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let server = Server::start("--max-sessions 2");
    let mut python = Command::new(cache.join("rollout-engine/openenv-venv/bin/python"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/openenv/client.py"));
    let output = python.arg(format!("http://{}", server.address)).output().expect("run scripts/setup");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn many_sessions_each_keep_their_own_episode() {
    let server = Server::start("");
    let mut clients: Vec<Client> = (0..64).map(|_| server.connect()).collect();
    for (seed, client) in clients.iter_mut().enumerate() {
        let prompt = ["What is in a?", "What is in b?"][seed % 2];
        assert_eq!(client.ask("reset", json!({"seed": seed}))["observation"]["prompt"], prompt);
    }
    for (seed, client) in clients.iter_mut().enumerate() {
        let played = client.say("apple");
        assert_eq!((&played["reward"], &played["done"]), (&json!([1.5, 0.0][seed % 2]), &json!(seed % 2 == 0)));
    }
}

#[test]
fn the_turn_limit_ends_an_episode_and_pays_its_outcome_once() {
    let server = Server::start("--set max_turns=2");
    let mut client = server.connect();
    client.ask("reset", json!({"index": 0}));
    assert_eq!(client.say("pear")["done"], false);
    let last = client.say("pear");
    assert_eq!((&last["reward"], &last["done"]), (&json!(0.5), &json!(true)));
    assert_error(&client.say("apple"), "EXECUTION_ERROR", "over");
    assert_eq!(client.send(r#"{"type": "state"}"#)["stop_reason"], "turns");
}

#[test]
fn bad_requests_and_failures_are_errors_that_leave_the_socket_open() {
    let server = Server::start("");
    let mut client = server.connect();
    assert_error(&client.say("apple"), "EXECUTION_ERROR", "Reset first");
    client.ask("reset", json!({"index": 0}));
    assert_error(&client.send("{"), "INVALID_JSON", "line 1");
    assert_error(&client.ask("jump", json!({})), "UNKNOWN_TYPE", "jump");
    assert_error(&client.ask("state", json!({})), "VALIDATION_ERROR", "data");
    assert_error(&client.ask("step", json!({"text": "a"})), "VALIDATION_ERROR", "`text`");
    assert_error(&client.ask("step", json!({"message": "", "tool_calls": [{}]})), "VALIDATION_ERROR", "tool_calls");
    assert_error(&client.ask("step", read_call("missing")), "EXECUTION_ERROR", "`quiz` failed");
    assert_error(&client.say("apple"), "EXECUTION_ERROR", "over");

    client.ask("reset", json!({"index": 0}));
    assert_error(&client.ask("reset", json!({"split": "test"})), "VALIDATION_ERROR", "`test`");
    assert_error(&client.ask("reset", json!({"index": 2})), "VALIDATION_ERROR", "2 train tasks");
    assert_error(&client.say("apple"), "EXECUTION_ERROR", "Reset first");
    client.ask("reset", json!({"index": 0}));
    assert_eq!(client.say("apple")["reward"], 1.5);
}

#[test]
fn http_describes_the_server_and_never_scores() {
    let server = Server::start("");
    assert_eq!(server.http("GET /health"), (200, json!({"status": "healthy"})));
    assert_eq!(server.http("GET /metadata").1["tasks"], json!({"train": 2, "eval": 2}));
    let schemas = server.http("GET /schema").1;
    let mut client = server.connect();
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(&client.ask("reset", json!({}))["observation"]), keys(&schemas["observation"]["properties"]));
    assert_eq!(keys(&client.send(r#"{"type": "state"}"#)), keys(&schemas["state"]["properties"]));
    for request in ["POST /reset", "POST /step", "GET /state"] {
        let (status, body) = server.http(request);
        assert!(status == 404 && body["detail"].as_str().unwrap().contains("/ws"), "{body}");
    }
    let taken = server.project.exits(&format!("serve --port {}", server.address.split_once(':').unwrap().1), 1);
    assert!(taken.stderr.contains("--port"), "{}", taken.stderr);
}

#[test]
fn a_slot_is_free_as_soon_as_its_session_is_closed() {
    let server = Server::start("--max-sessions 1 --max-message-bytes 200");
    let endings = [(Message::text("x".repeat(201)), "too long"), (Message::binary(vec![0]), "binary")];
    for (message, words) in endings {
        let mut client = server.connect();
        assert_eq!(client.ask("reset", json!({}))["done"], false);
        let mut excess = server.connect();
        assert_error(&excess.ask("reset", json!({})), "CAPACITY_REACHED", "1 sessions");
        assert!(excess.is_closed());
        assert_error(&client.send(message), "SESSION_ERROR", words);
        assert!(client.is_closed());
    }
}

#[test]
fn an_idle_session_is_closed_though_it_pings() {
    let server = Server::start("--idle-timeout 1");
    let start = Instant::now();
    let mut client = server.connect();
    let last_word = loop {
        client.0.send(Message::Ping(Default::default())).unwrap();
        if let Message::Text(text) = client.0.read().unwrap() {
            break text.parse::<Value>().unwrap();
        }
        assert!(start.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(100));
    };
    assert_error(&last_word["data"], "SESSION_ERROR", "idle");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn half_sent_requests_and_silent_sockets_are_closed_and_keep_nobody_out() {
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 128 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_engine")]);
    let server = Server::launch(limited, quiz(), "");
    let mut early = server.connect();
    let beginnings = ["", "GET /health HTTP/1.1\r\nHost: a", "POST /step HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"];
    let stall = |beginning: &&str| {
        let mut stream = server.stream();
        stream.write_all(beginning.as_bytes()).unwrap();
        stream
    };
    let stalled: Vec<_> = beginnings.iter().cycle().take(210).map(stall).collect();
    assert_eq!(server.http("GET /health").0, 200);
    assert_eq!(server.connect().ask("reset", json!({}))["done"], false);

    for mut stream in stalled {
        let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }
    // A session outlives the time limit of the request that opened it.
    assert_eq!(early.ask("reset", json!({}))["done"], false);
}

#[test]
fn web_pages_cannot_open_a_socket() {
    let server = Server::start("");
    let page = ("origin", "http://page.test");
    for headers in
        [&[page][..], &[page, ("host", "page.test")], &[("origin", "null")], &[("origin", "http://localhost")]]
    {
        assert!(server.connect_with(headers).is_err_and(|error| error.contains("403")), "{headers:?}");
    }
    assert!(server.connect_with(&[("origin", &format!("http://{}", server.address))]).is_ok());
}

#[test]
fn an_episode_that_the_trainer_cuts_short_earns_its_outcome() {
    let server = Server::of(Project::counting("bonus = 0.25"), "");
    let trainer = Project::tiny();
    trainer.succeeds(&format!("run --env http://{} --steps 1 --set max_turns=2", server.address));
    for sample in trainer.samples("runs/default", "train") {
        let played = &sample["plugins"]["openenv"];
        assert_eq!(
            (played["value"].as_f64().unwrap().fract(), &played["metrics"]["ended_by_turns"]),
            (0.25, &json!(1.0))
        );
    }
}

#[test]
fn a_trainer_evaluates_on_the_served_plugins_held_out_tasks() {
    let server = Server::of(Project::empty(), "--plugins builtin:sql-debug");
    let trainer = Project::tiny();
    let limits = "--steps 1 --set max_turns=1 --set eval_tasks=20 --set prompts_per_step=20 --set num_generations=2";
    trainer.succeeds(&format!("run --env http://{} {limits}", server.address));
    let tables = |phase| -> Vec<String> {
        let requests = column(&trainer.samples("runs/default", phase), "/prompt/9/content");
        requests.iter().map(|request| request.as_str().unwrap().rsplit(' ').next().unwrap().to_owned()).collect()
    };
    let trained = tables("train");
    let held_out = tables("eval");
    assert!(held_out.len() == 40 && held_out.iter().all(|table| !trained.contains(table)), "{trained:?} {held_out:?}");
}
