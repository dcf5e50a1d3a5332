//! A loopback server that stands in for Weights & Biases or the hub, and a way to run the binary against it alone.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{env, thread};

use assert_cmd::Command;
use serde_json::Value;

use crate::support::Project;

pub const KEY: &str = "hf_Zq7vK2mXw9RtLp4sNc8Y";

#[derive(Clone)]
pub struct Request {
    /// The method and the path.
    pub line: String,
    /// Its lines before the body.
    pub head: Vec<String>,
    /// The value of the header that carries the key.
    pub credentials: String,
    pub body: String,
    pub at: Instant,
}

pub struct MockService {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl MockService {
    /// `respond` gets the earlier requests too, and gives the whole response.
    pub fn start(respond: impl Fn(&Request, &[Request]) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&mock.requests);
        let serve = move |mut stream: TcpStream| {
            let Some(request) = read_request(&stream) else { return };
            let mut seen = requests.lock().unwrap();
            let earlier = seen.clone();
            seen.push(request.clone());
            drop(seen);
            let _ = stream.write_all(respond(&request, &earlier).as_bytes());
        };
        thread::spawn(move || {
            let serve = &serve;
            thread::scope(|scope| listener.incoming().flatten().for_each(|it| drop(scope.spawn(move || serve(it)))));
        });
        mock
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Request {
    pub fn json(&self) -> Value {
        self.body.parse().unwrap()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = String::new();
    reader
        .take(header("content-length: ").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    let credentials = header("authorization: ").or(header("x-trackio-write-token: ")).unwrap_or_default().to_owned();
    Some(Request {
        line: head.first()?.strip_suffix(" HTTP/1.1")?.to_owned(),
        head,
        credentials,
        body,
        at: Instant::now(),
    })
}

pub fn hang() -> String {
    loop {
        thread::park();
    }
}

/// Runs a command line with every service at `url` and `key` as every key. Returns all that it printed, having checked
/// that the key is neither there nor in any file.
#[track_caller]
pub fn run_against(url: &str, key: &str, project: &Project, line: &str, status: i32) -> String {
    run_with(&[], url, key, project, line, status)
}

/// The same, with more variables.
#[track_caller]
pub fn run_with(
    variables: &[(&str, &str)],
    url: &str,
    key: &str,
    project: &Project,
    line: &str,
    status: i32,
) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("WANDB_")) {
        command.env_remove(name);
    }
    command.envs(["HF_ENDPOINT", "WANDB_BASE_URL", "TRACKIO_SERVER_URL"].map(|name| (name, url)));
    command.envs(["HF_TOKEN", "WANDB_API_KEY", "TRACKIO_WRITE_TOKEN"].map(|name| (name, key)));
    command.env("NO_PROXY", "127.0.0.1").envs(variables.iter().copied()).args(line.split(' '));
    let output = command.current_dir(project.path("")).assert().code(status).get_output().clone();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!printed.contains(&KEY[3..13]), "{printed}");
    assert_no_key_in(&project.path(""));
    printed
}

fn assert_no_key_in(folder: &Path) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_no_key_in(&path);
        } else {
            assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(KEY), "{}", path.display());
        }
    }
}
