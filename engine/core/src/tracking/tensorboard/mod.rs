//! TensorBoard's event files: checksummed records, each a protobuf `Event`.

mod proto;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use prost::Message;

use super::backend::TrackerBackend;
use super::entry::{Entry, Phase, Position};
use crate::http::retry::RetryableError;

const FILE_PREFIX: &str = "events.out.tfevents.";

pub(super) struct TensorBoard {
    folder: PathBuf,
    steps_done: u64,
    /// With the length of its whole records.
    file: Option<(File, u64)>,
}

impl TensorBoard {
    pub fn new(folder: PathBuf, steps_done: u64) -> Self {
        Self { folder, steps_done, file: None }
    }

    /// Each start of a run has its own file, whose first records tell a reader to forget the steps that will be redone.
    fn begin_file(&mut self) -> io::Result<Option<Position>> {
        fs::create_dir_all(&self.folder)?;
        let held = self.last_position_kept()?;
        let name = format!("{FILE_PREFIX}{}.{:09}", now().as_secs(), now().subsec_nanos());
        let version = proto::Event { file_version: Some("brain.Event:2".to_owned()), ..event(0) };
        let session_log = Some(proto::SessionLog { status: proto::SESSION_START });
        let restart = proto::Event { session_log, ..event(held.map_or(0, |position| position.step + 1)) };
        self.file = Some((File::create_new(self.folder.join(name))?, 0));
        self.append(&[record(&version), record(&restart)].concat()).map(|()| held)
    }

    fn last_position_kept(&self) -> io::Result<Option<Position>> {
        let mut last = None;
        for file in fs::read_dir(&self.folder)? {
            let file = file?;
            if file.file_name().to_string_lossy().starts_with(FILE_PREFIX) {
                let mut reader = BufReader::new(File::open(file.path())?);
                let positions =
                    std::iter::from_fn(|| read_record(&mut reader)).filter_map(|payload| position(&payload));
                last = last.max(positions.filter(|position| position.step <= self.steps_done).max());
            }
        }
        Ok(last)
    }

    /// Writes over what a failed attempt has left.
    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        let (file, length) = self.file.as_mut().ok_or(io::ErrorKind::NotFound)?;
        file.seek(SeekFrom::Start(*length))?;
        file.write_all(records)?;
        *length += records.len() as u64;
        Ok(())
    }

    fn problem(&self, error: &io::Error) -> RetryableError {
        RetryableError::fault(format!("cannot write in {}: {error}", self.folder.display()))
    }
}

impl TrackerBackend for TensorBoard {
    fn open(&mut self) -> Result<Option<Position>, RetryableError> {
        self.begin_file().map_err(|error| self.problem(&error))
    }

    fn send(&mut self, entries: &[Entry]) -> Result<(), RetryableError> {
        let records: Vec<u8> = entries.iter().flat_map(|entry| record(&summary(entry))).collect();
        self.append(&records).map_err(|error| self.problem(&error))
    }
}

fn event(step: u64) -> proto::Event {
    proto::Event { wall_time: now().as_secs_f64(), step, ..Default::default() }
}

fn summary(entry: &Entry) -> proto::Event {
    let scalar = |(name, value): &(String, f64)| proto::SummaryValue {
        tag: name.clone(),
        simple_value: Some(*value as f32),
        ..Default::default()
    };
    let mut values: Vec<_> = entry.metrics.iter().map(scalar).collect();
    if !entry.samples.is_empty() {
        let text =
            proto::TensorProto { dtype: proto::DT_STRING, tensor_shape: Some(()), string_val: vec![markdown(entry)] };
        let plugin_data = Some(proto::PluginData { plugin_name: "text".to_owned() });
        values.push(proto::SummaryValue {
            tag: entry.samples_name(),
            simple_value: None,
            tensor: Some(text),
            metadata: Some(proto::SummaryMetadata { plugin_data }),
        });
    }
    proto::Event { summary: Some(proto::Summary { value: values }), ..event(entry.position.step) }
}

/// Indented as code, so that a model's text stays text.
fn markdown(entry: &Entry) -> String {
    let code = |text: String| text.split(['\n', '\r']).map(|line| format!("    {line}\n")).collect::<String>();
    entry.samples.iter().map(|sample| code(sample.text())).collect::<Vec<_>>().join("\n---\n\n")
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A TFRecord: the length and the payload, each followed by its checksum.
fn record(event: &proto::Event) -> Vec<u8> {
    let payload = event.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &payload, &checksum(&payload)].concat()
}

/// The next payload. `None` at the end, and at a record that was cut short.
fn read_record(reader: &mut impl Read) -> Option<Vec<u8>> {
    let mut length = [0; 8];
    let mut sum = [0; 4];
    let mut payload = Vec::new();
    reader.read_exact(&mut length).ok()?;
    reader.read_exact(&mut sum).ok()?;
    reader.take(u64::from_le_bytes(length)).read_to_end(&mut payload).ok()?;
    reader.read_exact(&mut sum).ok()?;
    (sum == checksum(&payload)).then_some(payload)
}

/// Of an event that [`summary`] made, whose tags begin with the phase.
fn position(payload: &[u8]) -> Option<Position> {
    let event = proto::Event::decode(payload).ok()?;
    let first = event.summary?.value.into_iter().next()?;
    let phase = [Phase::Train, Phase::Eval].into_iter().find(|phase| first.tag.starts_with(phase.name()))?;
    Some(Position { step: event.step, phase })
}

/// CRC-32C, masked as TensorFlow's records have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_finds_the_last_whole_record_up_to_its_step() {
        let folder = tempfile::tempdir().unwrap();
        let open = |steps_done| TensorBoard::new(folder.path().to_owned(), steps_done);
        let mut first = open(0);
        assert_eq!(first.open(), Ok(None));
        let entry = |step| Entry::of_line(&format!(r#"{{"step": {step}, "loss": 1}}"#)).unwrap();
        first.send(&(1..=300).map(entry).collect::<Vec<_>>()).unwrap();
        let (file, length) = first.file.unwrap();
        file.set_len(length - 1).unwrap();
        for (steps_done, step) in [(200, 200), (300, 299)] {
            assert_eq!(open(steps_done).open(), Ok(Some(Position { step, phase: Phase::Train })));
        }
    }
}
