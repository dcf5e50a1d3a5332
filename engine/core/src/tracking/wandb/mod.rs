//! Weights & Biases, through the two calls that its own clients make: GraphQL for the run, a file stream for its rows.

mod variables;

use std::time::{Duration, SystemTime};

use reqwest::Url;
use reqwest::blocking::Client;
use rollout_sandbox::printable;
use serde_json::{Map, Value, json};

pub(super) use self::variables::WandbMode;
use self::variables::{RunFields, api_address, app_address};
use super::backend::{REQUEST_TIMEOUT, TrackedRun, TrackerBackend};
use super::entry::{Entry, Phase, Position};
use crate::config::TrackingSettings;
use crate::events::RunStatus;
use crate::http::retry::RetryableError;
use crate::http::service::{self, Key};

/// W&B's own `_step` counts rows, and a step with an evaluation has two.
const STEP: &str = "train/global_step";
/// Tells this run's rows from those of others that were given the same `WANDB_RUN_ID`.
const WRITER: &str = "_engine_run";
/// W&B allows a project two requests a second.
const INTERVAL: Duration = Duration::from_secs(1);

const UPSERT: &str = "mutation UpsertBucket($id: String, $name: String, $project: String, $entity: String, \
    $groupName: String, $jobType: String, $notes: String, $tags: [String!], $config: JSONString) { \
    upsertBucket(input: {name: $id, displayName: $name, modelName: $project, entityName: $entity, \
    groupName: $groupName, jobType: $jobType, notes: $notes, tags: $tags, config: $config}) { \
    bucket { historyLineCount logLineCount historyTail summaryMetrics project { name entity { name } } } } }";

pub(super) struct Wandb {
    run: TrackedRun,
    fields: RunFields,
    api: Url,
    app: Url,
    key: Key,
    stream: Option<FileStream>,
}

/// Each line is sent with its number, so a request that is repeated doubles nothing.
struct FileStream {
    client: Client,
    url: Url,
    page: Url,
    rows: u64,
    log_lines: u64,
    summary: Map<String, Value>,
}

impl Wandb {
    pub fn new(run: TrackedRun, settings: &TrackingSettings) -> Result<Self, String> {
        let fields = RunFields::new(settings, &run)?;
        let api = api_address()?;
        let app = app_address(&api)?;
        let key = Key::from_env("WANDB_API_KEY")?;
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("api:{}", key.reveal()));
        Ok(Self { run, fields, api, app, key: key.also_sent_as(&encoded), stream: None })
    }

    fn post(&self, client: &Client, url: &Url, body: &Value) -> Result<Value, RetryableError> {
        let answer = service::send(client.post(url.clone()).basic_auth("api", Some(self.key.reveal())).json(body));
        answer.map_err(|error| error.into_retryable(&self.key))
    }

    fn post_to_stream(&self, body: &Value) -> Result<(), RetryableError> {
        let stream = self.stream.as_ref().ok_or_else(|| RetryableError::fault("it is not open"))?;
        self.post(&stream.client, &stream.url, body).map(drop)
    }

    /// `None` where the run in W&B has the engine's own id, and so no other writer.
    fn writer(&self) -> Option<&str> {
        (self.fields.id != self.run.id).then_some(&self.run.id)
    }

    fn config(&self) -> Value {
        let mut config: Value = self.run.config.iter().map(|(name, value)| (name, json!({"value": value}))).collect();
        // What `define_metric` stores to plot everything against the step. The keys are protobuf field numbers.
        config["_wandb"] = json!({"value": {"m": [{"1": STEP, "6": [3]}, {"2": "*", "5": 1, "6": [1]}]}});
        config
    }
}

impl TrackerBackend for Wandb {
    fn open(&mut self) -> Result<Option<Position>, RetryableError> {
        let client = service::client(REQUEST_TIMEOUT).map_err(RetryableError::fault)?;
        let mut variables = json!(self.fields);
        variables["config"] = self.config().to_string().into();
        let body = json!({"query": UPSERT, "variables": variables});
        let answer = self.post(&client, &below(&self.api, &["graphql"]), &body)?;
        let run = &answer["data"]["upsertBucket"]["bucket"];
        let entity = run["project"]["entity"]["name"].as_str();
        let Some((entity, project)) = entity.zip(run["project"]["name"].as_str()) else {
            let reason = answer["errors"][0]["message"].as_str().unwrap_or("its answer names none");
            return Err(RetryableError::fault(self.key.redact(&format!("it made no run: {reason}"))));
        };
        self.stream = Some(FileStream {
            client,
            url: below(&self.api, &["files", entity, project, &self.fields.id, "file_stream"]),
            page: below(&self.app, &[entity, project, "runs", &self.fields.id]),
            rows: run["historyLineCount"].as_u64().unwrap_or(0),
            log_lines: run["logLineCount"].as_u64().unwrap_or(0),
            summary: json_in(&run["summaryMetrics"]).unwrap_or_default(),
        });
        Ok(last_position(&run["historyTail"], self.writer()))
    }

    fn send(&mut self, entries: &[Entry]) -> Result<(), RetryableError> {
        let writer = self.writer().map(|id| (WRITER.to_owned(), json!(id)));
        let stream = self.stream.as_mut().ok_or_else(|| RetryableError::fault("it is not open"))?;
        let mut rows: Vec<_> = entries.iter().zip(stream.rows..).map(|(entry, number)| row(entry, number)).collect();
        rows.iter_mut().for_each(|row| row.extend(writer.clone()));
        let log: Vec<_> = entries.iter().flat_map(log_lines).collect();
        stream.summary.extend(rows.iter().flat_map(Map::clone));
        let history: Vec<_> = rows.iter().map(|row| json!(row).to_string()).collect();
        let mut files = json!({
            "wandb-history.jsonl": {"offset": stream.rows, "content": history},
            "wandb-summary.json": {"offset": 0, "content": [json!(stream.summary).to_string()]},
        });
        if !log.is_empty() {
            files["output.log"] = json!({"offset": stream.log_lines, "content": log});
        }
        self.post_to_stream(&json!({"files": files}))?;
        if let Some(stream) = &mut self.stream {
            stream.rows += rows.len() as u64;
            stream.log_lines += log.len() as u64;
        }
        Ok(())
    }

    fn interval(&self) -> Duration {
        INTERVAL
    }

    fn address(&self) -> Option<String> {
        Some(self.key.redact(self.stream.as_ref()?.page.as_str()))
    }

    /// Without it, a run with slow steps is shown as crashed.
    fn heartbeat(&mut self) {
        let _ = self.post_to_stream(&json!({"complete": false, "failed": false}));
    }

    fn close(&mut self, status: RunStatus) -> Result<(), RetryableError> {
        self.post_to_stream(&json!({"complete": true, "exitcode": u8::from(status == RunStatus::Failed)}))
    }
}

/// A project's name may have spaces and the like, which this escapes.
fn below(base: &Url, names: &[&str]) -> Url {
    let mut url = base.clone();
    url.set_query(None);
    url.set_fragment(None);
    url.path_segments_mut().expect("an http address has a path").pop_if_empty().extend(names);
    url
}

fn row(entry: &Entry, number: u64) -> Map<String, Value> {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let own = [("_step", json!(number)), ("_timestamp", json!(time)), (STEP, json!(entry.position.step))];
    let metrics = entry.metrics.iter().map(|(name, value)| (name.clone(), json!(value)));
    own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(metrics).collect()
}

fn log_lines(entry: &Entry) -> Vec<String> {
    let Position { step, phase } = entry.position;
    let texts = entry.samples.iter().map(|sample| format!("{} step {step}, {}", phase.name(), sample.text()));
    texts.flat_map(|text| text.lines().map(|line| printable(line) + "\n").collect::<Vec<_>>()).collect()
}

/// The tail is JSON in a string: a list of rows, each again JSON in a string.
fn last_position(tail: &Value, writer: Option<&str>) -> Option<Position> {
    let row: Map<String, Value> = json_in(json_in::<Vec<Value>>(tail)?.last()?)?;
    if writer.is_some() && row.get(WRITER).and_then(Value::as_str) != writer {
        return None;
    }
    let is_evaluation = row.keys().any(|name| name.starts_with(Phase::Eval.name()));
    Some(Position { step: row.get(STEP)?.as_u64()?, phase: if is_evaluation { Phase::Eval } else { Phase::Train } })
}

fn json_in<T: serde::de::DeserializeOwned>(text: &Value) -> Option<T> {
    serde_json::from_str(text.as_str()?).ok()
}
