//! A trackio server's `bulk_log`.

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::entry::{Entry, Place};
use super::sink::{Setback, Sink};
use super::{REQUEST_TIMEOUT, TrackedRun};
use crate::Result;
use crate::http::service::{self, Key};

const ADDRESS: &str = "TRACKIO_SERVER_URL";

pub(super) struct Trackio {
    run: TrackedRun,
    url: String,
    key: Key,
    client: Option<Client>,
}

impl Trackio {
    pub fn new(run: TrackedRun) -> Result<Self, String> {
        let url = service::address(ADDRESS, "http://127.0.0.1:7860")?;
        // The address that trackio prints has the token in it.
        let key = match url.query_pairs().find(|(name, _)| name == "write_token") {
            Some((_, token)) => Key::new(&token, ADDRESS)?,
            None => Key::from_env("TRACKIO_WRITE_TOKEN")?,
        };
        Ok(Self { run, url: format!("{}/api/bulk_log", service::base(&url)), key, client: None })
    }

    fn log(&self, entry: &Entry) -> Value {
        let TrackedRun { id, name, project, .. } = &self.run;
        let Place { step, phase } = entry.place;
        let mut metrics: Value = entry.figures.iter().cloned().collect();
        if !entry.samples.is_empty() {
            metrics[entry.samples_name()] = json!({"_type": "trackio.table", "_value": entry.samples});
        }
        let log_id = format!("{id}-{step}-{}", phase.name());
        json!({"project": project, "run": name, "run_id": id, "step": step, "log_id": log_id, "metrics": metrics})
    }
}

impl Sink for Trackio {
    /// Anything may be sent again, as the server stores each `log_id` once.
    fn open(&mut self) -> Result<Option<Place>, Setback> {
        self.client = Some(service::client(REQUEST_TIMEOUT)?);
        Ok(None)
    }

    fn send(&mut self, entries: &[Entry]) -> Result<(), Setback> {
        let mut logs: Vec<_> = entries.iter().map(|entry| self.log(entry)).collect();
        logs.iter_mut().take(1).for_each(|log| log["config"] = json!(self.run.config));
        let request = self.client.as_ref().ok_or("it is not open")?.post(&self.url);
        let request = request.header("X-Trackio-Write-Token", self.key.reveal());
        let answer = service::ask(request.json(&json!({"logs": logs, "hf_token": null})));
        let answer = answer.map_err(|failure| Setback::of(&failure, &self.key))?;
        answer.get("data").map(drop).ok_or_else(|| format!("what answers at {ADDRESS} is not trackio").into())
    }
}
