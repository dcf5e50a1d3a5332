//! The HTTP dialect, in which the header `X-Session-Id` picks the episode.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;
use serde_json::{Value, json};

use super::server::Server;
use super::wire::{Answer, Link, Setback, random};
use crate::types::FailureKind;

const HEADER: &str = "X-Session-Id";

/// The dialect cannot close a session, but a reset replaces one. So ids are used again, and none piles up.
#[derive(Default)]
pub(super) struct SessionIds {
    free: Mutex<Vec<String>>,
    /// Whether the server has `/state`, which tells a session that it knows from one that it has lost.
    has_state: AtomicBool,
}

pub(super) struct HttpSession<'a> {
    server: &'a Server,
    ids: &'a SessionIds,
    id: String,
    /// A request that got no answer may yet reach the session, which is then unfit for another episode.
    is_reusable: bool,
}

impl SessionIds {
    pub fn session<'a>(&'a self, server: &'a Server) -> HttpSession<'a> {
        let id = self.free.lock().ok().and_then(|mut ids| ids.pop()).unwrap_or_else(new_id);
        HttpSession { server, ids: self, id, is_reusable: true }
    }
}

fn new_id() -> String {
    format!("engine-{:016x}", random())
}

impl HttpSession<'_> {
    /// A session that was reset must keep its state, and differ from one that never was.
    pub fn check_state_is_kept(&mut self, arguments: &Value) -> Result<(), Setback> {
        let health = self.server.send(self.server.request(Method::GET, "/health"))?.1;
        // The standard server's word. Its HTTP routes make a new environment for each request.
        if health["status"] != "healthy" || health.get("sessions_active").is_some() {
            self.reset(arguments)?;
            let (ours, unknown) = (self.state(&self.id)?, self.state(&new_id())?);
            self.ids.has_state.store(ours.0 == 200, Ordering::Relaxed);
            let is_kept = match (ours.0, unknown.0) {
                (200, 200) => ours != unknown && ours == self.state(&self.id)?,
                (200, _) => true,
                (404 | 405, _) => health.get("sessions_active").is_some(),
                _ => false,
            };
            if is_kept {
                return Ok(());
            }
        }
        Err(Setback::fatal(
            FailureKind::Config,
            "its HTTP routes are stateless: they keep no episode for an X-Session-Id, so a step would score an \
             environment that was not reset for it. Use its WebSocket at /ws, with openenv.transport = \"websocket\"",
        ))
    }

    fn state(&self, id: &str) -> Result<(u16, Value), Setback> {
        self.server.send(self.server.request(Method::GET, "/state").header(HEADER, id))
    }

    fn is_lost(&self) -> bool {
        self.ids.has_state.load(Ordering::Relaxed) && !matches!(self.state(&self.id), Ok((200, _)))
    }

    fn post(&mut self, route: &str, body: &Value) -> Result<(u16, Value), Setback> {
        let response = self.server.send(self.server.request(Method::POST, route).header(HEADER, &self.id).json(body));
        self.is_reusable &= !matches!(response, Err(Setback::Lost(_)));
        response
    }
}

impl Link for HttpSession<'_> {
    fn reset(&mut self, arguments: &Value) -> Result<Answer, Setback> {
        match self.post("/reset", arguments)? {
            (200, body) => Answer::parse(body),
            (400, body) => {
                let said = format!("the server refused the reset: {}", self.server.quote(&body));
                Err(Setback::fatal(FailureKind::Task, said))
            }
            (status @ 500.., body) => {
                Err(Setback::Down(format!("the server answered {status} {}", self.server.quote(&body))))
            }
            (status, body) => Err(self.server.refusal(status, &body)),
        }
    }

    fn step(&mut self, action: &Value) -> Result<Answer, Setback> {
        match self.post("/step", &json!({"action": action}))? {
            (200, body) => Answer::parse(body),
            // The same status stands for a session that a restart lost, and for an action that broke the environment.
            (400 | 404, body) if self.is_lost() => {
                Err(Setback::Gone(format!("the server lost the session: {}", self.server.quote(&body))))
            }
            (400 | 404, body) => {
                Err(Setback::fatal(FailureKind::Plugin, format!("the step failed: {}", self.server.quote(&body))))
            }
            (status, body) => Err(self.server.refusal(status, &body)),
        }
    }

    fn is_server_up(&self) -> bool {
        self.server.send(self.server.request(Method::GET, "/health")).is_ok_and(|(status, _)| status < 500)
    }
}

impl Drop for HttpSession<'_> {
    fn drop(&mut self) {
        if let (true, Ok(mut ids)) = (self.is_reusable, self.ids.free.lock()) {
            ids.push(std::mem::take(&mut self.id));
        }
    }
}
