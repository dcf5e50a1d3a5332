//! The Hugging Face hub on loopback, as far as downloads go, with a second server as the store of its large files.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use assert_cmd::assert::OutputAssertExt;
use serde_json::json;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::support::{Output, Project};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

pub type Files = BTreeMap<String, Vec<u8>>;

/// What goes wrong with a GET of a file.
#[derive(Clone, Copy)]
pub enum Fault {
    /// With a text for its body.
    Status(u16),
    /// As many bytes as the file has, but not the same.
    OtherBytes,
    /// The connection closes after this many bytes.
    Cut(usize),
    /// It stays open and silent after them.
    Stall(usize),
    /// The whole file, whatever range was asked for.
    NoRange,
}

/// How the hub answers.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Manner {
    #[default]
    Hub,
    /// ETags are not hashes, and a 404 names no commit.
    Mirror,
    /// It closes each connection.
    Down,
    Silent,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub to_store: bool,
    pub token: Option<String>,
    pub start: usize,
}

#[derive(Default)]
struct State {
    /// By `OWNER/NAME`, or `datasets/OWNER/NAME`.
    repositories: BTreeMap<String, Files>,
    faults: Vec<(String, Fault)>,
    manner: Manner,
    /// In place of `COMMIT`.
    newer_commit: Option<String>,
    requests: Vec<Request>,
}

pub struct MockHub {
    url: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn start() -> Self {
        let [hub, store] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, store_url] = [&hub, &store].map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let state = Arc::<Mutex<State>>::default();
        for (listener, store_url) in [(hub, Some(store_url)), (store, None)] {
            let state = Arc::clone(&state);
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = Arc::clone(&state);
                    let store_url = store_url.clone();
                    thread::spawn(move || serve(stream, &state, store_url.as_deref()));
                }
            });
        }
        Self { url, state }
    }

    pub fn add(&self, repository: &str, files: Files) {
        self.state.lock().unwrap().repositories.insert(repository.to_owned(), files);
    }

    /// One fault for each of the next GETs of the file, in place of any that are left.
    pub fn fail(&self, file: &str, faults: &[Fault]) {
        self.state.lock().unwrap().faults = faults.iter().map(|fault| (file.to_owned(), *fault)).collect();
    }

    /// Moves the main branch of every repository.
    pub fn commit(&self, commit: &str) {
        self.state.lock().unwrap().newer_commit = Some(commit.to_owned());
    }

    pub fn behave(&self, manner: Manner) {
        self.state.lock().unwrap().manner = manner;
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    /// The binary, with this hub and a cache in the project. As in a shell, the line may start with variables.
    pub fn command(&self, project: &Project, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
        let is_for_hub = |name: &str| ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|start| name.starts_with(start));
        for (name, _) in std::env::vars().filter(|(name, _)| is_for_hub(name)) {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.url).env("HF_HOME", project.path("home")).env("NO_PROXY", "127.0.0.1");
        for word in line.split_whitespace() {
            match word.split_once('=').filter(|_| is_for_hub(word)) {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        command.current_dir(project.path(""));
        command
    }

    #[track_caller]
    pub fn exits(&self, project: &Project, line: &str, status: i32) -> Output {
        let output = self.command(project, line).assert().code(status).get_output().clone();
        Output { stdout: String::from_utf8(output.stdout).unwrap(), stderr: String::from_utf8(output.stderr).unwrap() }
    }
}

pub fn files_in(folder: impl AsRef<Path>) -> Files {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let named = |path: PathBuf| (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read(&path).unwrap());
    paths.filter(|path| path.is_file()).map(named).collect()
}

fn is_large(file: &str) -> bool {
    file.ends_with(".safetensors")
}

pub fn etag(file: &str, content: &[u8]) -> String {
    if is_large(file) {
        return format!("{:x}", Sha256::digest(content));
    }
    format!("{:x}", Sha1::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content).finalize())
}

struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, store_url: Option<&str>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(first_line) = head.first() else { return };
    let [method, path, _] = Vec::from_iter(first_line.split(' '))[..] else { return };
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let request = Request {
        method: method.to_owned(),
        path: path[1..].trim_end_matches('?').replace("%20", " "),
        to_store: store_url.is_none(),
        token: header("authorization: Bearer ").map(str::to_owned),
        start: header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
    };
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let manner = state.manner;
    let (Reply { status, headers, body }, fault) = state.reply(&request, store_url);
    drop(state);

    if [Manner::Hub, Manner::Mirror].contains(&manner) {
        let length = body.len();
        let _ = write!(stream, "HTTP/1.1 {status} -\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n");
        let sent = match fault {
            _ if method == "HEAD" => 0,
            Some(Fault::Cut(bytes) | Fault::Stall(bytes)) => bytes,
            _ => length,
        };
        let _ = stream.write_all(&body[..sent]);
    }
    if manner == Manner::Silent || matches!(fault, Some(Fault::Stall(_))) {
        let _ = stream.read(&mut [0]);
    }
}

impl State {
    fn reply(&mut self, request: &Request, store_url: Option<&str>) -> (Reply, Option<Fault>) {
        let plain =
            |status, headers: &str, body: &str| (Reply { status, headers: headers.into(), body: body.into() }, None);
        if let Some(name) = request.path.strip_prefix("api/") {
            let Some(files) = self.repositories.get(name) else { return plain(401, "", "") };
            let siblings = Vec::from_iter(files.keys().map(|file| json!({"rfilename": file})));
            return plain(200, "", &json!({"id": name, "sha": COMMIT, "siblings": siblings}).to_string());
        }
        let (name, rest) = request.path.split_once("/resolve/").unwrap();
        let (revision, file) = rest.split_once('/').unwrap();
        let Some(files) = self.repositories.get(name) else { return plain(401, "", "") };
        let newest = self.newer_commit.as_deref().unwrap_or(COMMIT);
        if !["main", newest].contains(&revision) {
            return plain(404, "x-error-code: RevisionNotFound\r\n", "");
        }
        let commit = format!("x-repo-commit: {newest}\r\n");
        let is_mirror = self.manner == Manner::Mirror;
        let Some(content) = files.get(file) else {
            return plain(404, &if is_mirror { String::new() } else { commit + "x-error-code: EntryNotFound\r\n" }, "");
        };
        let tag = if is_mirror { format!("v1-{}", &etag(file, content)[..8]) } else { etag(file, content) };
        if let Some(store) = store_url.filter(|_| is_large(file)) {
            let linked = format!("x-linked-etag: \"{tag}\"\r\nx-linked-size: {}\r\n", content.len());
            return plain(302, &format!("{commit}{linked}location: {store}/{}\r\n", request.path), "Found");
        }

        let is_due = request.method == "GET" && self.faults.first().is_some_and(|(name, _)| name == file);
        let fault = is_due.then(|| self.faults.remove(0).1);
        let mut reply = Reply { status: 200, headers: format!("{commit}etag: \"{tag}\"\r\n"), body: content.clone() };
        match fault {
            Some(Fault::Status(status)) => return plain(status, "", r#"{"error": "not now"}"#),
            Some(Fault::OtherBytes) => *reply.body.last_mut().unwrap() ^= 1,
            Some(Fault::NoRange) => {}
            _ if request.start > 0 => {
                reply.status = 206;
                reply.headers +=
                    &format!("content-range: bytes {}-{}/{}\r\n", request.start, content.len() - 1, content.len());
                reply.body.drain(..request.start);
            }
            _ => {}
        }
        (reply, fault)
    }
}
