//! The HTTP side: what describes the server, and the door to its sockets.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{State, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::server::Server;
use super::socket;

const STATELESS: &str = "stateless HTTP would score an episode that was never reset. Use the WebSocket at /ws";

pub fn router(server: Arc<Server>) -> Router {
    let stateless = any(async || refusal(StatusCode::NOT_FOUND, STATELESS));
    Router::new()
        .route("/ws", get(upgrade))
        .route("/health", get(async || Json(json!({"status": "healthy"}))))
        .route("/schema", get(async || Json(schemas())))
        .route("/metadata", get(async |State(server): State<Arc<Server>>| Json(server.host.metadata())))
        .route("/reset", stateless.clone())
        .route("/step", stateless.clone())
        .route("/state", stateless)
        .with_state(server)
}

async fn upgrade(State(server): State<Arc<Server>>, headers: HeaderMap, request: WebSocketUpgrade) -> Response {
    if headers.contains_key(header::ORIGIN) && !is_own_origin(&headers) {
        return refusal(StatusCode::FORBIDDEN, "web pages may not open a session. Connect without an Origin header");
    }
    let limit = server.max_message_bytes;
    request.max_message_size(limit).max_frame_size(limit).on_upgrade(|opened| socket::serve(server, opened))
}

/// Some clients that are no browser send the server's own address as their origin.
/// A domain name does not count, since a web page can point its own at this machine.
fn is_own_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let origin = text(header::ORIGIN).and_then(|origin| origin.parse::<Uri>().ok());
    origin.as_ref().and_then(Uri::authority).is_some_and(|origin| {
        let is_address = origin.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        text(header::HOST) == Some(origin.as_str()) && (is_address || origin.host() == "localhost")
    })
}

fn refusal(status: StatusCode, detail: &str) -> Response {
    (status, Json(json!({"detail": detail}))).into_response()
}

fn schemas() -> Value {
    let of = |kind: &str| json!({"type": kind});
    let optional = |kind: &str| json!({"type": [kind, "null"]});
    let list = |items: Value| json!({"type": "array", "items": items});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    json!({
        "action": {
            "type": "object",
            "properties": {"message": of("string"), "tool_calls": list(of("object")), "finish": {"enum": ["stop", "turns", "length"]}, "metadata": of("object")},
            "required": ["message"],
            "additionalProperties": false,
        },
        "observation": object(json!({
            "prompt": of("string"),
            "messages": list(object(json!({"role": of("string"), "content": of("string")}))),
            "tools": list(of("object")),
            "fresh_context": of("boolean"),
            "metrics": {"type": "object", "additionalProperties": of("number")},
        })),
        "state": object(json!({
            "episode_id": optional("string"),
            "step_count": of("integer"),
            "seed": of("integer"),
            "split": {"enum": ["train", "eval"]},
            "index": optional("integer"),
            "level": optional("string"),
            "total_reward": of("number"),
            "stop_reason": {"enum": ["stop", "turns", "length", null]},
        })),
    })
}
