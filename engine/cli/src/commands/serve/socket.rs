//! The life of one socket, within the server's limits.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, Utf8Bytes, WebSocket, close_code};
use serde_json::Value;
use tokio::{task::spawn_blocking, time::timeout};

use super::protocol::{Answer, Session, error, session_error};
use super::server::Server;

/// How long a client gets to take its last message and to close its end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn serve(server: Arc<Server>, mut socket: WebSocket) {
    // The slot is free again before the client sees the close, so that it can reconnect at once.
    let final_error = match server.slots.try_acquire() {
        Ok(_slot) => run_session(&server, &mut socket).await,
        Err(_) => Some(capacity_reached(server.max_sessions)),
    };
    let _ = timeout(CLOSE_TIMEOUT, close(socket, final_error)).await;
}

/// Answers requests until the session ends. Gives the error that ended it, if any.
async fn run_session(server: &Server, socket: &mut WebSocket) -> Option<Value> {
    let mut session = Session::new(server.host);
    let idle = || session_error(&format!("the session was idle for {} s", server.idle_timeout.as_secs()));
    loop {
        let request = match timeout(server.idle_timeout, next_request(socket)).await {
            Ok(Ok(request)) => request,
            Ok(Err(final_error)) => return final_error,
            Err(_) => return Some(idle()),
        };
        let Ok((kept, answer)) = spawn_blocking(move || {
            let answer = session.answer(&request);
            (session, answer)
        })
        .await
        else {
            return Some(session_error("the server failed on this request"));
        };
        session = kept;
        match answer {
            // A client that stops reading must not keep its slot either.
            Answer::Reply(reply) => timeout(server.idle_timeout, socket.send(frame(&reply))).await.ok()?.ok()?,
            Answer::Close(final_error) => return final_error,
        }
    }
}

/// Pings are no activity: a client's library sends them whether or not anyone plays.
async fn next_request(socket: &mut WebSocket) -> Result<Utf8Bytes, Option<Value>> {
    loop {
        match socket.recv().await {
            Some(Ok(Message::Text(text))) => return Ok(text),
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            Some(Ok(Message::Binary(_))) => return Err(Some(session_error("send text frames, not binary ones"))),
            Some(Err(cause)) => return Err(Some(session_error(&format!("cannot read the message: {cause}")))),
            Some(Ok(Message::Close(_))) | None => return Err(None),
        }
    }
}

async fn close(mut socket: WebSocket, final_error: Option<Value>) {
    let close = Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: Utf8Bytes::default() }));
    for message in final_error.iter().map(frame).chain([close]) {
        let _ = socket.send(message).await;
    }
    // Unread input would reset the connection, and the client could lose the final error.
    while let Some(Ok(_)) = socket.recv().await {}
}

fn frame(message: &Value) -> Message {
    Message::text(message.to_string())
}

fn capacity_reached(sessions: usize) -> Value {
    let mut message = error("CAPACITY_REACHED", &format!("the server is at capacity: {sessions} sessions are open"));
    message["data"]["active_sessions"] = sessions.into();
    message["data"]["max_sessions"] = sessions.into();
    message
}
