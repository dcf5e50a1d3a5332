//! An instance's log, which the `log` import and WASI's standard streams write to.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{LogLine, bindings::rollout::plugin::log, host::Host};

/// How much of one call's log is kept.
const MAX_LOG_BYTES: usize = 64 << 10;
const MAX_LOG_LINES: usize = 256;
/// Of one line, or of a failure's message.
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

/// A clone writes to the same log.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    kept: Vec<LogLine>,
    bytes: usize,
    dropped: u64,
    /// By stream, the line that has not ended yet.
    unfinished: [Vec<u8>; 2],
    /// The last line written if that is an error, even where the log is full.
    final_error: Option<String>,
}

impl Log {
    pub fn print(&self, stream: Stream, bytes: &[u8]) {
        let mut lines = self.lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n");
            let unfinished = &mut lines.unfinished[stream as usize];
            // One byte more than is kept, so that the line shows as cut.
            let room = MAX_TEXT_BYTES + 1 - unfinished.len();
            unfinished.extend(text.unwrap_or(piece).iter().take(room));
            if text.is_some() {
                lines.end_line(stream);
            }
        }
    }

    pub fn write(&self, level: &str, text: String) {
        self.lock().push(level.to_owned(), text);
    }

    pub fn final_error(&self) -> Option<String> {
        self.lock().final_error.clone()
    }

    /// Leaves the log empty, with its whole allowance.
    pub fn take_lines(&self) -> Vec<LogLine> {
        let mut lines = mem::take(&mut *self.lock());
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !lines.unfinished[stream as usize].is_empty() {
                lines.end_line(stream);
            }
        }
        if lines.dropped > 0 {
            let limit = format!("{MAX_LOG_LINES} lines or {} KiB", MAX_LOG_BYTES >> 10);
            let text = format!("log lines dropped over the limit of {limit}: {}", lines.dropped);
            lines.kept.push(LogLine { level: "warn".to_owned(), text });
        }
        lines.kept
    }

    fn lock(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lines {
    fn end_line(&mut self, stream: Stream) {
        let line = mem::take(&mut self.unfinished[stream as usize]);
        let level = match stream {
            Stream::Stdout => "info",
            Stream::Stderr => "warn",
        };
        self.push(level.to_owned(), String::from_utf8_lossy(&line).into_owned());
    }

    fn push(&mut self, level: String, text: String) {
        let text = shortened(text);
        self.final_error = (level == "error").then(|| text.clone());
        let bytes = self.bytes + level.len() + text.len();
        if bytes <= MAX_LOG_BYTES && self.kept.len() < MAX_LOG_LINES {
            self.bytes = bytes;
            self.kept.push(LogLine { level, text });
        } else {
            self.dropped += 1;
        }
    }
}

/// Cuts a guest's text to a length that can be kept and shown.
pub(crate) fn shortened(text: String) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    format!("{} [cut at {} KiB]", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)], MAX_TEXT_BYTES >> 10)
}

impl log::Host for Host {
    fn write(&mut self, level: String, text: String) {
        self.log.write(&level, text);
    }
}
