//! The HTTP dialect, in which the header `X-Session-Id` picks the episode.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;
use serde_json::{Value, json};

use super::server::OpenEnvServer;
use super::wire::{Session, SessionError, StepResponse, random};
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
    server: &'a OpenEnvServer,
    ids: &'a SessionIds,
    id: String,
    /// A request that got no answer may yet reach the session, which is then unfit for another episode.
    is_reusable: bool,
}

impl SessionIds {
    pub fn session<'a>(&'a self, server: &'a OpenEnvServer) -> HttpSession<'a> {
        let id = self.free.lock().ok().and_then(|mut ids| ids.pop()).unwrap_or_else(new_id);
        HttpSession { server, ids: self, id, is_reusable: true }
    }
}

fn new_id() -> String {
    format!("engine-{:016x}", random())
}

impl HttpSession<'_> {
    /// A session that was reset must keep its state, and differ from one that never was.
    pub fn check_state_is_kept(&mut self, arguments: &Value) -> Result<(), SessionError> {
        let health = self.server.send(self.server.request(Method::GET, "/health"))?.1;
        // The standard server's word. Its HTTP routes make a new environment for each request.
        if health["status"] != "healthy" || health.get("sessions_active").is_some() {
            self.reset(arguments)?;
            let ours = self.state(&self.id)?;
            let unknown = self.state(&new_id())?;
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
        Err(SessionError::fatal(
            FailureKind::Config,
            "its HTTP routes are stateless: they keep no episode for an X-Session-Id, so a step would score an \
             environment that was not reset for it. Use its WebSocket at /ws, with openenv.transport = \"websocket\"",
        ))
    }

    fn state(&self, id: &str) -> Result<(u16, Value), SessionError> {
        self.server.send(self.server.request(Method::GET, "/state").header(HEADER, id))
    }

    fn is_lost(&self) -> bool {
        self.ids.has_state.load(Ordering::Relaxed) && !matches!(self.state(&self.id), Ok((200, _)))
    }

    fn post(&mut self, route: &str, body: &Value) -> Result<(u16, Value), SessionError> {
        let response = self.server.send(self.server.request(Method::POST, route).header(HEADER, &self.id).json(body));
        self.is_reusable &= !matches!(response, Err(SessionError::Lost(_)));
        response
    }
}

impl Session for HttpSession<'_> {
    fn reset(&mut self, arguments: &Value) -> Result<StepResponse, SessionError> {
        match self.post("/reset", arguments)? {
            (200, body) => StepResponse::parse(body),
            (400, body) => {
                let said = format!("the server refused the reset: {}", self.server.quote(&body));
                Err(SessionError::fatal(FailureKind::Task, said))
            }
            (status @ 500.., body) => {
                Err(SessionError::Down(format!("the server answered {status} {}", self.server.quote(&body))))
            }
            (status, body) => Err(self.server.refusal(status, &body)),
        }
    }

    fn step(&mut self, action: &Value) -> Result<StepResponse, SessionError> {
        match self.post("/step", &json!({"action": action}))? {
            (200, body) => StepResponse::parse(body),
            // The same status stands for a session that a restart lost, and for an action that broke the environment.
            (400 | 404, body) if self.is_lost() => {
                Err(SessionError::Gone(format!("the server lost the session: {}", self.server.quote(&body))))
            }
            (400 | 404, body) => {
                Err(SessionError::fatal(FailureKind::Plugin, format!("the step failed: {}", self.server.quote(&body))))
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
        if self.is_reusable
            && let Ok(mut ids) = self.ids.free.lock()
        {
            ids.push(std::mem::take(&mut self.id));
        }
    }
}
