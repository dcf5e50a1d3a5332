//! The tasks that a server lists at `/tasks`.

use reqwest::Method;
use serde_json::Value;

use super::server::OpenEnvServer;
use super::socket::Socket;
use super::template::text;
use super::wire::SessionError;
use crate::types::{FailureKind, JsonObject, Prompt, Task};

pub(super) fn list(server: &OpenEnvServer, filter: &JsonObject) -> Result<Vec<Task>, SessionError> {
    let (status, body) = match server.send(server.request(Method::GET, "/tasks")) {
        // A server that speaks nothing but WebSocket hangs up.
        Err(SessionError::Lost(_)) if filter.is_empty() && Socket::open(server).is_ok() => return Ok(Vec::new()),
        response => response?,
    };
    let listed = match status {
        200 => body.get("tasks").unwrap_or(&body).as_array().map_or(&[][..], Vec::as_slice),
        400..=499 | 501 => &[],
        _ => return Err(server.refusal(status, &body)),
    };
    let passes = |listing: &&Value| {
        filter.iter().all(|(field, wanted)| match wanted {
            Value::Array(choices) => choices.contains(&listing[field]),
            wanted => listing[field] == *wanted,
        })
    };
    let tasks: Vec<_> = listed.iter().filter(passes).map(|listing| task(server, listing)).collect::<Result<_, _>>()?;
    if tasks.is_empty() && !filter.is_empty() {
        let first = listed.first().map(|first| format!(". The first is {}", server.quote(first))).unwrap_or_default();
        let message = format!("`openenv.task_filter` matches none of the {} tasks at /tasks{first}", listed.len());
        return Err(SessionError::fatal(FailureKind::Config, message));
    }
    Ok(tasks)
}

fn task(server: &OpenEnvServer, listing: &Value) -> Result<Task, SessionError> {
    let Some(id) = listing.get("task_id").or(listing.get("id")).or(listing.is_string().then_some(listing)) else {
        let message = format!("a task at /tasks has no `task_id`: {}", server.quote(listing));
        return Err(SessionError::fatal(FailureKind::Invalid, message));
    };
    let mut task = Task::new(text(id), Prompt::Text(text(listing.get("description").unwrap_or(id))));
    task.level = listing.get("difficulty").map(text);
    task.data = listing.as_object().cloned().unwrap_or_default();
    task.data.insert("task_id".into(), id.clone());
    Ok(task)
}
