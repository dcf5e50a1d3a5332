//! A trackio server's `bulk_log`.

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::backend::{REQUEST_TIMEOUT, TrackedRun, TrackerBackend};
use super::entry::{Entry, Position};
use crate::http::retry::RetryableError;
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
        let Position { step, phase } = entry.position;
        let mut metrics: Value = entry.metrics.iter().cloned().collect();
        if !entry.samples.is_empty() {
            metrics[entry.samples_name()] = json!({"_type": "trackio.table", "_value": entry.samples});
        }
        let log_id = format!("{id}-{step}-{}", phase.name());
        json!({"project": project, "run": name, "run_id": id, "step": step, "log_id": log_id, "metrics": metrics})
    }
}

impl TrackerBackend for Trackio {
    /// Anything may be sent again, as the server stores each `log_id` once.
    fn open(&mut self) -> Result<Option<Position>, RetryableError> {
        self.client = Some(service::client(REQUEST_TIMEOUT).map_err(RetryableError::fault)?);
        Ok(None)
    }

    fn send(&mut self, entries: &[Entry]) -> Result<(), RetryableError> {
        let mut logs: Vec<_> = entries.iter().map(|entry| self.log(entry)).collect();
        logs.iter_mut().take(1).for_each(|log| log["config"] = json!(self.run.config));
        let request = self.client.as_ref().ok_or_else(|| RetryableError::fault("it is not open"))?.post(&self.url);
        let request = request.header("X-Trackio-Write-Token", self.key.reveal());
        let answer = service::send(request.json(&json!({"logs": logs, "hf_token": null})));
        let answer = answer.map_err(|error| error.into_retryable(&self.key))?;
        answer
            .get("data")
            .map(drop)
            .ok_or_else(|| RetryableError::fault(format!("what answers at {ADDRESS} is not trackio")))
    }
}
