//! A local server that answers as OpenAI's chat completions do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    pub at: Instant,
}

pub struct MockJudge {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl MockJudge {
    /// `respond` gets the number of earlier requests, and gives the whole response. An empty one hangs up.
    pub fn start(respond: impl Fn(usize, &Request) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&mock.requests);
        let serve = move |mut stream: TcpStream| {
            let Some(request) = read_request(&stream) else { return };
            let mut seen = requests.lock().unwrap();
            let earlier = seen.len();
            seen.push(request.clone());
            drop(seen);
            // The client may have given up.
            let _ = stream.write_all(respond(earlier, &request).as_bytes());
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

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?;
    let body = serde_json::from_reader(reader.take(length)).ok()?;
    Some(Request { head: head.join("\n"), body, at: Instant::now() })
}

/// `status` may go on with header lines.
pub fn response(status: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

pub fn error(status: &str, message: &str) -> String {
    let error = json!({"message": message, "type": "invalid_request_error", "param": null, "code": null});
    response(status, &json!({"error": error}).to_string())
}

pub fn completion(message: Value, finish_reason: &str) -> String {
    let body = json!({
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "mock",
        "choices": [{"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    });
    response("200 OK", &body.to_string())
}

pub fn says(text: &str) -> String {
    completion(json!({"role": "assistant", "content": text, "refusal": null}), "stop")
}
