//! The commands, and how a reply becomes one.

use serde_json::{Deserializer, Value};

use crate::evidence::Query;
use crate::fault::Fault;
use crate::graph::{self, Service};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    Query(Query),
    Fix(Fault),
    Report,
    Close,
}

/// Each command's word, its names in a JSON action, and what it does.
const COMMANDS: [(&str, &[&str], Effect); 14] = [
    ("trace", &["QueryTrace"], Effect::Query(Query::Trace)),
    ("logs", &["QueryLogs"], Effect::Query(Query::Logs)),
    ("metrics", &["QueryMetrics"], Effect::Query(Query::Metrics)),
    ("canary", &["CanaryDeploy"], Effect::Query(Query::Canary)),
    ("restart", &["RestartService"], Effect::Fix(Fault::MemoryLeak)),
    ("rollback", &["RollbackDeployment", "Rollback"], Effect::Fix(Fault::BadDeployment)),
    ("deploy", &["FullDeploy"], Effect::Fix(Fault::BadDeployment)),
    ("scale", &["ScaleService"], Effect::Fix(Fault::CpuSpike)),
    ("reconfigure", &["ModifyConfig"], Effect::Fix(Fault::PoolExhaustion)),
    ("throttle", &["ModifyRateLimit"], Effect::Fix(Fault::CacheMissStorm)),
    ("drain", &["DrainTraffic"], Effect::Fix(Fault::NetworkPartition)),
    ("diagnose", &["FormHypothesis"], Effect::Report),
    ("escalate", &["EscalateToHuman"], Effect::Report),
    ("close", &["CloseIncident"], Effect::Close),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Query(Query, Service),
    /// Applies the fix for this fault.
    Fix(Service, Fault),
    /// Names the cause. The engineer on call applies its fix, and the episode ends.
    Report(Service, Fault),
    Close,
}

/// The action of a reply, or what to tell the model. That never quotes the reply.
pub fn parse(reply: &str, allowed: &[&str]) -> Result<Action, String> {
    let answer = reply.rsplit("</think>").next().unwrap_or_default();
    let answer = answer.split("<think>").next().unwrap_or_default();
    let text = json_as_line(answer).unwrap_or_else(|| answer.into()).to_ascii_lowercase();
    let attempts = text.lines().flat_map(|line| attempts(line, allowed));
    let first_best = attempts.min_by_key(|attempt| (attempt.action.is_err(), !attempt.is_direct));
    first_best.map_or_else(|| Err(format!("Reply with one command: {}.", allowed.join(", "))), |attempt| attempt.action)
}

/// Reads `{"name": ..., "params": {...}}`. Its `agent` is ignored: only the configuration gives a role.
fn json_as_line(text: &str) -> Option<String> {
    let action: Value = Deserializer::from_str(&text[text.find('{')?..]).into_iter().next()?.ok()?;
    let name = action["name"].as_str()?;
    let (word, ..) = COMMANDS.iter().find(|(word, names, _)| *word == name || names.contains(&name))?;
    let [service, trace, fault] =
        ["service", "trace_id", "failure_type"].map(|key| action["params"][key].as_str().unwrap_or_default());
    Some(format!("{word} {service} {trace} {fault}"))
}

/// A command word, which may be only prose.
struct Attempt {
    action: Result<Action, String>,
    /// Whether a service is the next word of its clause.
    is_direct: bool,
}

/// A command's service is the first one named before the next command word.
fn attempts(line: &str, allowed: &[&str]) -> Vec<Attempt> {
    let is_gap = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let mut service = None;
    let mut fault = None;
    let mut is_direct = false;
    let mut attempts = Vec::new();
    // Backwards, so that a command's arguments are known when it is reached.
    for piece in line.split_inclusive(is_gap).rev() {
        let word = piece.trim_end_matches(is_gap);
        is_direct &= !piece.ends_with([',', '.', ';', '!', '?']);
        // Prose such as "take a close look" must not end the episode.
        let is_prose = word == "close" && !line.trim_start().starts_with(word);
        if let Some(&(_, _, effect)) = COMMANDS.iter().find(|command| command.0 == word && !is_prose) {
            let action = if allowed.contains(&word) {
                action(word, effect, service, fault)
            } else {
                Err(format!("Your role cannot {word}. Use: {}.", allowed.join(", ")))
            };
            attempts.push(Attempt { action, is_direct });
            service = None;
        }
        if !word.is_empty() {
            let named = graph::find(word);
            (service, fault, is_direct) = (named.or(service), Fault::find(word).or(fault), named.is_some());
        }
    }
    attempts.reverse();
    attempts
}

fn action(word: &str, effect: Effect, service: Option<Service>, fault: Option<Fault>) -> Result<Action, String> {
    let service = service.ok_or_else(|| format!("Name a known service after {word}."));
    let fault = fault.ok_or_else(|| format!("Name a cause too: {word} SERVICE CAUSE."));
    Ok(match effect {
        Effect::Query(query) => Action::Query(query, service?),
        Effect::Fix(fault) => Action::Fix(service?, fault),
        Effect::Report => Action::Report(service?, fault?),
        Effect::Close => Action::Close,
    })
}
