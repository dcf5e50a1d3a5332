//! Answers each line of standard input with a line of JSON: an object for a row, and a list for a list of rows.

use std::io::{self, BufRead, Read, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use anyhow::{Context, Result};
use rollout_engine::{Config, ScoreRequest, StreamScorer, StreamedRow, printable_lines};
use serde_json::{Map, Value, json};

use super::outcome_json;
use crate::output::note;

const MAX_LINE_BYTES: u64 = 256 << 20;
/// Lines that have already come are scored in parallel, this many at most.
const LINES_AHEAD: usize = 64;

struct Line {
    number: usize,
    content: Result<Value, String>,
}

/// The form of a line's answer.
enum Answer {
    Row,
    Batch,
    Refusal(String),
}

pub fn serve(config: &Config) -> Result<()> {
    #[cfg(unix)]
    thread::Builder::new().name("reader-watch".to_owned()).spawn(exit_with_reader)?;
    let mut scorer = StreamScorer::load(config, note)?;
    let (sender, lines) = sync_channel(LINES_AHEAD);
    let reader = thread::Builder::new().name("input".to_owned()).spawn(move || read_lines(&sender))?;
    while let Ok(first) = lines.recv() {
        let waiting = [first].into_iter().chain(lines.try_iter()).take(LINES_AHEAD);
        let (answers, requests): (Vec<_>, Vec<_>) = waiting.map(Line::into_request).unzip();
        let mut scored = scorer.score(requests.into_iter().flatten().collect())?;
        for answer in answers {
            let mut rows = || scored.next().into_iter().flatten().map(row_json);
            let answer = match answer {
                Answer::Row => rows().next().unwrap_or_default(),
                Answer::Batch => rows().collect(),
                Answer::Refusal(problem) => refusal(&problem),
            };
            let mut output = io::stdout().lock();
            match writeln!(output, "{}", printable_lines(&answer.to_string())).and_then(|()| output.flush()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                written => written.context("cannot write the scores")?,
            }
        }
    }
    scorer.finish();
    reader.join().expect("reading does not panic").context("cannot read standard input")
}

impl Line {
    fn into_request(self) -> (Answer, Option<ScoreRequest>) {
        match self.content {
            Ok(Value::Array(rows)) => (Answer::Batch, Some(ScoreRequest::batch(self.number, rows))),
            Ok(row) => (Answer::Row, Some(ScoreRequest::row(self.number, row))),
            Err(problem) => (Answer::Refusal(format!("input, line {}: {problem}", self.number)), None),
        }
    }
}

/// Passes over blank lines, as in a file.
fn read_lines(lines: &SyncSender<Line>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    for number in 1.. {
        let mut bytes = Vec::new();
        if input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let content = if bytes.len() as u64 > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Err(format!("this line is longer than the limit of {} MiB. Send smaller batches", MAX_LINE_BYTES >> 20))
        } else if text.is_empty() {
            continue;
        } else {
            // serde counts lines from this one's start.
            let cause = |error: serde_json::Error| error.to_string().replace(" line 1 ", " ");
            serde_json::from_slice(text).map_err(|error| format!("this is not JSON: {}", cause(error)))
        };
        if lines.send(Line { number, content }).is_err() {
            break;
        }
    }
    Ok(())
}

fn row_json(row: rollout_engine::Result<StreamedRow>) -> Value {
    let row = match row {
        Ok(row) => row,
        Err(error) => return refusal(&error.to_string()),
    };
    let mut plugins = Map::new();
    for (name, outcome) in &row.outcomes {
        let mut fields = outcome_json(outcome);
        fields["log"] = json!(outcome.log);
        plugins.insert(name.clone(), fields);
    }
    let mut answer = json!({"reward": row.reward, "training_reward": row.training_reward, "plugins": plugins});
    if let Some(old_reward) = row.old_reward {
        answer["old_reward"] = json!(old_reward);
    }
    if let Some(reason) = row.stop {
        answer["stop"] = reason.into();
    }
    answer
}

fn refusal(problem: &str) -> Value {
    json!({"error": problem})
}

/// Ends the program once nobody can read its answers. Otherwise a batch of slow calls would outlive a killed trainer.
#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library cannot wait for a pipe to close")]
fn exit_with_reader() {
    // With no events asked for, only an error or a hang-up is reported.
    let mut output = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, which outlives the call.
    while unsafe { libc::poll(&raw mut output, 1, -1) } < 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return;
        }
    }
    if output.revents & (libc::POLLERR | libc::POLLHUP) != 0 {
        std::process::exit(0);
    }
}
