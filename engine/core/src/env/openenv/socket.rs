//! The standard transport: one WebSocket is one environment.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::Url;
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::error::ProtocolError;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::stream::MaybeTlsStream;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use super::server::{OpenEnvServer, too_large};
use super::wire::{MAX_ANSWER_BYTES, Session, SessionError, StepResponse};
use crate::types::FailureKind;

const IDLE_POLL: Duration = Duration::from_millis(500);
const CLOSE_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Socket<'a> {
    server: &'a OpenEnvServer,
    stream: Arc<Mutex<Stream>>,
    /// Dropping it ends the thread that answers pings.
    _alive: mpsc::Sender<()>,
}

struct Stream {
    socket: WebSocket<MaybeTlsStream<TcpStream>>,
    /// The same connection, for its time limit.
    tcp: TcpStream,
    /// What came between requests, such as the reason for a close.
    unprompted: Option<String>,
    /// Whether the connection ended between requests.
    has_ended: bool,
}

impl<'a> Socket<'a> {
    pub fn open(server: &'a OpenEnvServer) -> Result<Self, SessionError> {
        let down = |error: io::Error| SessionError::Down(format!("cannot connect: {error}"));
        let failed = |error: Error| match error {
            Error::Http(response) => {
                server.refusal(response.status().as_u16(), &json!("to the request for a WebSocket at /ws"))
            }
            Error::Protocol(error) if error != ProtocolError::HandshakeIncomplete => {
                SessionError::fatal(FailureKind::Config, format!("it has no WebSocket at /ws: {error}"))
            }
            error => SessionError::Down(format!("cannot open a WebSocket: {error}")),
        };
        let url = format!("{}/ws", server.base.replacen("http", "ws", 1));
        let mut request = url.as_str().into_client_request().map_err(failed)?;
        request.headers_mut().extend(server.headers.clone());
        let tcp = connect(&url, server.timeout).map_err(down)?;
        let config = WebSocketConfig::default().max_message_size(Some(MAX_ANSWER_BYTES));
        let handshake =
            tungstenite::client_tls_with_config(request, tcp.try_clone().map_err(down)?, Some(config), None);
        let (socket, _) = handshake.map_err(|error| match error {
            HandshakeError::Interrupted(_) => server.timed_out(),
            HandshakeError::Failure(error) => failed(error),
        })?;
        let stream = Arc::new(Mutex::new(Stream { socket, tcp, unprompted: None, has_ended: false }));

        // Uvicorn hangs up on a client that leaves a ping unanswered, and a reply can take minutes to sample.
        let (alive, ended) = mpsc::channel();
        let shared = Arc::clone(&stream);
        let answer_pings = move || {
            while ended.recv_timeout(IDLE_POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if let Ok(mut stream) = shared.try_lock() {
                    match stream.receive(Duration::from_millis(5)) {
                        Ok(text) => stream.unprompted = Some(text),
                        Err(error) => stream.has_ended |= !is_timeout(&error),
                    }
                }
            }
        };
        thread::Builder::new().name("openenv-pings".into()).spawn(answer_pings).map_err(down)?;
        Ok(Self { server, stream, _alive: alive })
    }

    fn exchange(&self, kind: &str, data: &Value) -> Result<StepResponse, SessionError> {
        let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        // A full server says so and hangs up, so its words are read even if this fails.
        let sent = stream.socket.send(Message::text(json!({"type": kind, "data": data}).to_string()));
        let wait = if sent.is_ok() { self.server.timeout } else { IDLE_POLL };
        let text = stream.receive(wait).map_err(|error| match error {
            error if is_timeout(&error) => self.server.timed_out(),
            Error::Capacity(_) => too_large(),
            error => SessionError::Lost(format!("the connection broke: {error}")),
        })?;
        let mut frame: Value = serde_json::from_str(&text).unwrap_or_default();
        match (frame["type"].as_str(), frame.get("data")) {
            (Some("observation"), Some(_)) => StepResponse::parse(frame["data"].take()),
            (Some("error"), Some(error)) => Err(self.error_of(error)),
            _ => {
                let said = self.server.quote(&text.into());
                Err(SessionError::fatal(FailureKind::Invalid, format!("the server's answer is no observation: {said}")))
            }
        }
    }

    fn error_of(&self, error: &Value) -> SessionError {
        let said = format!("the server reported {}", self.server.quote(error));
        match error["code"].as_str() {
            Some("CAPACITY_REACHED") => SessionError::Full(error["max_sessions"].as_u64().map(|most| most as usize)),
            Some("VALIDATION_ERROR") => SessionError::Rejected(said),
            Some("EXECUTION_ERROR") => SessionError::fatal(FailureKind::Plugin, said),
            Some("INVALID_JSON" | "UNKNOWN_TYPE") => SessionError::fatal(FailureKind::Invalid, said),
            _ => SessionError::Lost(said),
        }
    }
}

fn is_timeout(error: &Error) -> bool {
    matches!(error, Error::Io(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
}

fn connect(url: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut tcp = Err(ErrorKind::AddrNotAvailable.into());
    for address in Url::parse(url).map_err(io::Error::other)?.socket_addrs(|| None)? {
        tcp = tcp.or_else(|_: io::Error| TcpStream::connect_timeout(&address, timeout));
    }
    let tcp = tcp?;
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(timeout))?;
    tcp.set_write_timeout(Some(timeout))?;
    Ok(tcp)
}

impl Stream {
    /// The next text. Reading also answers pings.
    fn receive(&mut self, wait: Duration) -> Result<String, Error> {
        if let Some(text) = self.unprompted.take() {
            return Ok(text);
        }
        let began = Instant::now();
        while let Some(left) = wait.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
            self.tcp.set_read_timeout(Some(left))?;
            match self.socket.read() {
                Ok(Message::Text(text)) => return Ok(text.as_str().to_owned()),
                Ok(Message::Close(_)) => return Err(Error::ConnectionClosed),
                Err(Error::Io(error)) if error.kind() == ErrorKind::Interrupted => {}
                other => drop(other?),
            }
        }
        Err(Error::Io(ErrorKind::TimedOut.into()))
    }
}

impl Session for Socket<'_> {
    fn reset(&mut self, arguments: &Value) -> Result<StepResponse, SessionError> {
        self.exchange("reset", arguments)
    }

    fn step(&mut self, action: &Value) -> Result<StepResponse, SessionError> {
        let was_over = self.stream.lock().is_ok_and(|stream| stream.has_ended || stream.unprompted.is_some());
        match self.exchange("step", action) {
            Err(SessionError::Lost(cause)) if was_over => Err(SessionError::Gone(cause)),
            outcome => outcome,
        }
    }

    fn is_server_up(&self) -> bool {
        Socket::open(self.server).is_ok()
    }
}

impl Drop for Socket<'_> {
    /// Waits for the server to hang up, by when it has room for the next session.
    fn drop(&mut self) {
        let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        if stream.socket.send(Message::text(r#"{"type":"close"}"#)).is_ok() {
            let _ = stream.receive(CLOSE_WAIT.min(self.server.timeout));
        }
        let _ = stream.socket.close(None);
    }
}
