//! `engine play`: one episode, with replies from a person or a file.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::Result;
use rollout_engine::{Action, EpisodeState, JsonObject, StepResult, StopReason, printable};
use serde_json::{Value, json};

use crate::error::UsageError;
use crate::openenv::{metrics_json, parse_action, parse_reset, step_json};
use crate::output::{note, print_result};
use crate::settings::EnvironmentArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    environment: EnvironmentArgs,
    /// A reply on each line; in a .jsonl file, as a JSON string or an action [default: standard input]
    #[arg(long, value_name = "FILE")]
    replies: Option<PathBuf>,
    /// The episode's seed [default: the `seed` setting]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Which of the environment's tasks to draw from
    #[arg(long, default_value = "train", value_parser = ["train", "eval"])]
    split: String,
    /// The task's place in its split [default: picked by the seed]
    #[arg(long, value_name = "N")]
    index: Option<u64>,
    /// Print a line of JSON for each observation, and one for the final state
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<()> {
    let mut scripted = args.replies.as_deref().map(read_replies).transpose()?.map(Vec::into_iter);
    let options = parse_reset(json!({"seed": args.seed, "split": args.split, "index": args.index}))?;
    let host = args.environment.load()?;
    let (mut episode, mut result) = host.reset(options)?;
    let show = |result: &StepResult, tools: &[JsonObject]| {
        print_result(&if args.json { step_json(result, tools).to_string() } else { text(result, tools) })
    };
    show(&result, episode.tools())?;
    while !result.done {
        let reply = match &mut scripted {
            Some(replies) => replies.next(),
            None => ask()?,
        };
        let action = match reply {
            Some(reply) => {
                if !args.json && (scripted.is_some() || !io::stdin().is_terminal()) {
                    print_result(&echo(&reply))?;
                }
                parse_action(reply)?
            }
            None => Action::Finish(StopReason::Turns),
        };
        result = episode.step(action)?;
        show(&result, episode.tools())?;
    }
    if let Some(unused) = scripted.map(Iterator::count).filter(|&unused| unused > 0) {
        note(&format!("warning: the episode ended with replies left over: {unused}"));
    }
    Ok(print_result(&if args.json { json!(episode.state()).to_string() } else { summary(episode.state()) })?)
}

/// Checks the whole file before the episode starts.
fn read_replies(path: &Path) -> Result<Vec<Value>, UsageError> {
    let fault = |cause: String| UsageError(format!("cannot read the replies in {}: {cause}", path.display()));
    let content = fs::read_to_string(path).map_err(|cause| fault(cause.to_string()))?;
    let mut lines = content.trim_start_matches('\u{feff}').lines().zip(1..);
    let on_line = |number: usize| move |cause: anyhow::Error| fault(format!("line {number}: {cause}"));
    if path.extension().is_some_and(|extension| extension == "jsonl") {
        let rows = lines.filter(|(line, _)| !line.trim().is_empty());
        return rows.map(|(line, number)| json_reply(line).map_err(on_line(number))).collect();
    }
    let next = || {
        let (first, number) = lines.next()?;
        let reply = joined(first.to_owned(), || lines.next().map(|(line, _)| line.to_owned()));
        Some(typed_reply(&reply).map_err(on_line(number)))
    };
    iter::from_fn(next).collect()
}

/// The next reply on standard input. At a terminal, a mistyped call may be typed again.
fn ask() -> Result<Option<Value>> {
    let is_person = io::stdin().is_terminal();
    loop {
        if is_person {
            let _ = write!(io::stderr(), "> ");
        }
        let mut failure = None;
        let mut line = || io::stdin().lines().next()?.map_err(|cause| failure = Some(cause)).ok();
        let reply = line().map(|first| joined(first, line));
        if let Some(cause) = failure {
            return Err(UsageError(format!("cannot read a reply from standard input: {cause}")).into());
        }
        match reply.as_deref().map(typed_reply).transpose() {
            Err(cause) if is_person => note(&cause.to_string()),
            reply => return reply,
        }
    }
}

/// A backslash at the end of a line continues the reply on the next.
fn joined(mut reply: String, mut next_line: impl FnMut() -> Option<String>) -> String {
    while reply.ends_with('\\') {
        let Some(line) = next_line() else { break };
        reply.pop();
        reply.push('\n');
        reply.push_str(&line);
    }
    reply
}

fn typed_reply(text: &str) -> Result<Value> {
    let Some(call) = text.strip_prefix("/call ") else { return Ok(json!({"message": text})) };
    let (name, arguments) = call.trim().split_once(char::is_whitespace).unwrap_or((call.trim(), "{}"));
    let arguments = arguments.parse().ok().filter(|arguments: &Value| arguments.is_object() && !name.is_empty());
    let arguments = arguments.ok_or_else(|| UsageError(r#"write a call as /call NAME {"KEY": VALUE}"#.into()))?;
    Ok(json!({"message": "", "tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}]}))
}

fn json_reply(line: &str) -> Result<Value> {
    let row: Value = line.parse()?;
    let action = if row.is_string() { json!({"message": row}) } else { row };
    parse_action(action.clone())?;
    Ok(action)
}

fn echo(action: &Value) -> String {
    let calls = action["tool_calls"].as_array().into_iter().flatten().map(|call| &call["function"]);
    let calls = calls.map(|call| format!("/call {} {}", call["name"].as_str().unwrap_or_default(), call["arguments"]));
    let message = action["message"].as_str().filter(|message| !message.is_empty()).map(str::to_owned);
    format_message("assistant", &message.into_iter().chain(calls).collect::<Vec<_>>().join("\n"))
}

fn format_message(role: &str, content: &str) -> String {
    format!("[{}] {}", printable(role), content.lines().map(printable).collect::<Vec<_>>().join("\n  "))
}

fn text(result: &StepResult, tools: &[JsonObject]) -> String {
    let mut lines = Vec::new();
    if let Some(reward) = result.reward {
        let metrics = metrics_json(&result.metrics);
        let metrics = metrics.iter().map(|(name, value)| format!(", {} {value}", printable(name)));
        lines.push(format!("reward {reward}{}", metrics.collect::<String>()));
        lines.extend(result.fresh_context.then(|| "(a fresh context starts)".to_owned()));
    } else {
        let functions = tools.iter().filter_map(|tool| tool.get("function"));
        lines.extend(functions.map(|function| format!("tool for /call: {}", printable(&function.to_string()))));
    }
    lines.extend(result.messages.iter().map(|message| format_message(&message.role, &message.content)));
    lines.join("\n")
}

fn summary(state: &EpisodeState) -> String {
    let stop_reason = state.stop_reason.map_or("", |reason| reason.as_str());
    format!("return {}, turns {}, stop reason {stop_reason}", state.total_reward, state.step_count)
}
