//! The state behind one instance, and the contract's imports.

use wasmtime_wasi::{ResourceTable, WasiCtx, WasiCtxView, WasiView};

use crate::{
    FailureKind, Limits, LogLine,
    bindings::rollout::plugin::{files, log, models, types},
    limits::MemoryMeter,
    wasi,
};

/// How much of one instance's log is kept.
const MAX_LOG_BYTES: usize = 64 << 10;
const MAX_LOG_LINES: usize = 256;

pub(crate) struct Host {
    pub memory: MemoryMeter,
    pub log: Log,
    wasi: WasiCtx,
    resources: ResourceTable,
}

impl Host {
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            memory: MemoryMeter::new(limits.memory),
            log: Log::default(),
            wasi: wasi::context(seed),
            resources: ResourceTable::new(),
        }
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

#[derive(Default)]
pub(crate) struct Log {
    lines: Vec<LogLine>,
    bytes: usize,
    dropped: u64,
}

impl Log {
    fn push(&mut self, line: LogLine) {
        let bytes = self.bytes + line.level.len() + line.text.len();
        if bytes <= MAX_LOG_BYTES && self.lines.len() < MAX_LOG_LINES {
            self.bytes = bytes;
            self.lines.push(line);
        } else {
            self.dropped += 1;
        }
    }

    /// The last line written, if that is an error.
    pub fn final_error(&self) -> Option<&str> {
        self.lines.last().filter(|line| line.level == "error" && self.dropped == 0).map(|line| line.text.as_str())
    }

    pub fn into_lines(mut self) -> Vec<LogLine> {
        if self.dropped > 0 {
            let text = format!("log lines dropped over the limit: {}", self.dropped);
            self.lines.push(LogLine { level: "warn".to_owned(), text });
        }
        self.lines
    }
}

impl types::Host for Host {}

impl log::Host for Host {
    fn write(&mut self, level: String, text: String) {
        self.log.push(LogLine { level, text });
    }
}

impl files::Host for Host {
    fn entries(&mut self, _path: String) -> Result<Vec<String>, types::Failure> {
        Err(denied("files"))
    }

    fn size(&mut self, _path: String) -> Result<u64, types::Failure> {
        Err(denied("files"))
    }

    fn read(&mut self, _path: String, _offset: u64, _length: u32) -> Result<Vec<u8>, types::Failure> {
        Err(denied("files"))
    }
}

impl models::Host for Host {
    fn embed(&mut self, _texts: Vec<String>, _options: String) -> Result<Vec<Vec<f32>>, types::Failure> {
        Err(denied("models"))
    }

    fn entail(&mut self, _: Vec<models::Claim>, _options: String) -> Result<Vec<models::Entailment>, types::Failure> {
        Err(denied("models"))
    }

    fn judge(&mut self, _messages: Vec<types::Message>, _options: String) -> Result<types::Message, types::Failure> {
        Err(denied("models"))
    }
}

fn denied(grant: &str) -> types::Failure {
    types::Failure {
        kind: FailureKind::Denied.as_str().to_owned(),
        message: format!("this plugin has no `{grant}` grant"),
        extra: "{}".to_owned(),
    }
}
