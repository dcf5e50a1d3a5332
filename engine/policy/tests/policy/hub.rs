//! Downloads from a stand-in for the hub, on loopback. The client is set up by environment variables, so each
//! download runs in a child process.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use rollout_policy::{Architecture, ModelFiles, Tokenizer};
use tempfile::TempDir;

use crate::support::*;

const TOKEN: &str = "made-up-token";

/// Serves each fixture as `open/NAME`, and as `gated/NAME` to those who have the token.
struct Hub {
    endpoint: String,
    cache: TempDir,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        thread::spawn(move || listener.incoming().for_each(|stream| answer(stream.unwrap(), &log)));
        Self { endpoint, cache: TempDir::new().unwrap(), requests }
    }

    /// What the child printed, and the requests that it made.
    fn fetch(&self, model: &str, token: &str) -> (String, Vec<String>) {
        let child = Command::new(env::current_exe().unwrap())
            .args(["hub::child", "--exact", "--ignored", "--nocapture"])
            .envs([
                ("HF_ENDPOINT", &*self.endpoint),
                ("HF_TOKEN", token),
                ("NO_PROXY", "127.0.0.1"),
                ("CHILD_MODEL", model),
            ])
            .env("HF_HOME", self.cache.path())
            .env("HF_HUB_CACHE", self.cache.path())
            .env_remove("HF_TOKEN_PATH")
            .output()
            .unwrap();
        assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
        (String::from_utf8(child.stdout).unwrap(), std::mem::take(&mut self.requests.lock().unwrap()))
    }
}

fn answer(mut stream: TcpStream, log: &Mutex<Vec<String>>) {
    let head = Vec::from_iter(BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    log.lock().unwrap().push(head[0].clone());
    let [method, "", owner, name, "resolve", _, file, ..] = Vec::from_iter(head[0].split([' ', '/']))[..] else {
        panic!("unexpected request: {}", head[0]);
    };
    let (status, body) = match (owner, fs::read(fixture(name).join(file))) {
        ("down", _) => (503, vec![]),
        ("gated", _) if !head.iter().any(|line| line.ends_with(TOKEN)) => (401, vec![]),
        (_, Ok(body)) => (200, body),
        (_, Err(_)) => (404, vec![]),
    };
    let length = body.len();
    let commit = "c".repeat(40);
    let headers =
        format!("content-length: {length}\r\netag: \"{file}\"\r\nx-repo-commit: {commit}\r\nconnection: close");
    write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\n\r\n").unwrap();
    if method == "GET" {
        stream.write_all(&body).unwrap();
    }
}

#[test]
#[ignore = "the other tests of this module run it, as a child process"]
fn child() {
    let Ok(model) = env::var("CHILD_MODEL") else { return };
    let fetch = || {
        let files = ModelFiles::locate(&model)?;
        let architecture = Architecture::read(&files)?;
        let tokenizer = Tokenizer::load(&files)?;
        let weights = files.weights(&|done, total| println!("progress {done}/{total}"))?;
        println!("vocab {}, eos {:?}, {} weight files", architecture.vocab, tokenizer.eos_ids(), weights.len());
        rollout_policy::Result::Ok(())
    };
    // An application that embeds the engine may well call it from async code.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    if let Err(error) = runtime.block_on(async { fetch() }) {
        println!("input error: {}: {error}", error.is_input());
    }
}

#[test]
fn a_model_downloads_once_and_then_needs_no_network() {
    let hub = Hub::start();
    for (name, loaded) in [
        ("tiny-llama", "vocab 320, eos [1, 2], 1 weight files"),
        ("ragged-llama", "vocab 301, eos [1, 2], 2 weight files"),
    ] {
        let files = fs::read_dir(fixture(name)).unwrap().map(|entry| entry.unwrap().path());
        let weights = files.filter(|path| path.extension().unwrap() == "safetensors");
        let bytes: u64 = weights.map(|path| path.metadata().unwrap().len()).sum();
        let model = format!("open/{name}");
        assert_mentions(hub.fetch(&model, "").0, &[loaded, &format!("progress {bytes}/{bytes}")]);

        let (output, requests) = hub.fetch(&model, "");
        assert_mentions(output, &[loaded]);
        assert_eq!(requests, [""; 0]);
    }
}

#[test]
fn a_missing_model_is_reported_after_one_request() {
    let (output, requests) = Hub::start().fetch("open/absent", "");
    assert_mentions(output, &["input error: true", "open/absent", "spelling"]);
    assert_eq!(requests.len(), 1);
}

#[test]
fn a_gated_model_needs_the_token() {
    let hub = Hub::start();
    assert_mentions(hub.fetch("gated/tiny-llama", "").0, &["input error: true", "HF_TOKEN"]);
    assert_mentions(hub.fetch("gated/tiny-llama", TOKEN).0, &["vocab 320"]);
}

#[test]
fn a_cached_gated_model_needs_neither_the_token_nor_the_hub() {
    let mut hub = Hub::start();
    let (_, requests) = hub.fetch("gated/ragged-llama", TOKEN);
    for file in ["chat_template.jinja", "chat_template.json", "model-00002-of-00002.safetensors"] {
        assert_mentions(requests.join("\n"), &[&format!("/{file} ")]);
    }
    // A port of our own on which nothing answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    hub.endpoint = format!("http://{}", silent.local_addr().unwrap());
    assert_mentions(hub.fetch("gated/ragged-llama", "").0, &["vocab 301, eos [1, 2], 2 weight files"]);
}

#[test]
fn an_outage_is_not_blamed_on_the_user() {
    assert_mentions(Hub::start().fetch("down/tiny-llama", "").0, &["input error: false", "503", "Check the network"]);
}
