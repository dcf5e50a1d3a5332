//! TensorBoard's event files: checksummed records, each a protobuf `Event`.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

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
        let version = event(0, Proto::default().bytes(3, b"brain.Event:2"));
        let session_start = Proto::default().message(7, Proto::default().integer(1, 1));
        let restart = event(held.map_or(0, |position| position.step + 1), session_start);
        self.file = Some((File::create_new(self.folder.join(name))?, 0));
        self.append(&[version, restart].concat()).map(|()| held)
    }

    fn last_position_kept(&self) -> io::Result<Option<Position>> {
        let mut last = None;
        for file in fs::read_dir(&self.folder)? {
            let file = file?;
            if file.file_name().to_string_lossy().starts_with(FILE_PREFIX) {
                let mut reader = BufReader::new(File::open(file.path())?);
                let positions = std::iter::from_fn(|| read_record(&mut reader)).filter_map(|event| position(&event));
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
        let records: Vec<u8> = entries.iter().flat_map(summary).collect();
        self.append(&records).map_err(|error| self.problem(&error))
    }
}

fn summary(entry: &Entry) -> Vec<u8> {
    let tagged = |tag: &str| Proto::default().bytes(1, tag.as_bytes());
    let scalars = entry.metrics.iter().map(|(name, value)| tagged(name).float(2, *value as f32));
    let text = (!entry.samples.is_empty()).then(|| {
        const STRING_TYPE: u64 = 7;
        let tensor = Proto::default().integer(1, STRING_TYPE).bytes(2, b"").bytes(8, markdown(entry).as_bytes());
        let metadata = Proto::default().message(1, Proto::default().bytes(1, b"text"));
        tagged(&entry.samples_name()).message(8, tensor).message(9, metadata)
    });
    let values = scalars.chain(text).fold(Proto::default(), |values, value| values.message(1, value));
    event(entry.position.step, Proto::default().message(5, values))
}

/// Indented as code, so that a model's text stays text.
fn markdown(entry: &Entry) -> String {
    let code = |text: String| text.split(['\n', '\r']).map(|line| format!("    {line}\n")).collect::<String>();
    entry.samples.iter().map(|sample| code(sample.text())).collect::<Vec<_>>().join("\n---\n\n")
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A whole record.
fn event(step: u64, content: Proto) -> Vec<u8> {
    let payload = [Proto::default().double(1, now().as_secs_f64()).integer(2, step).0, content.0].concat();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &payload, &checksum(&payload)].concat()
}

/// `None` at the end, and at a record that was cut short.
fn read_record(reader: &mut impl Read) -> Option<Vec<u8>> {
    let mut length = [0; 8];
    let mut sum = [0; 4];
    let mut payload = Vec::new();
    reader.read_exact(&mut length).and_then(|()| reader.read_exact(&mut sum)).ok()?;
    reader.take(u64::from_le_bytes(length)).read_to_end(&mut payload).ok()?;
    reader.read_exact(&mut sum).ok().filter(|()| sum == checksum(&payload)).map(|()| payload)
}

/// Of an event that [`summary`] wrote: the time, the step, and then three nested fields down to the first tag.
fn position(event: &[u8]) -> Option<Position> {
    let mut rest = event.get(9..)?;
    let mut after = |key: u8| {
        let bytes = rest.strip_prefix(&[key])?;
        let (varint, tail) = bytes.split_at(bytes.iter().position(|byte| *byte < 0x80)? + 1);
        rest = tail;
        Some(varint.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    };
    let step = after(2 << 3)?;
    [5, 1, 1].into_iter().try_for_each(|field| after(field << 3 | 2).map(drop))?;
    let phase = [Phase::Train, Phase::Eval].into_iter().find(|phase| rest.starts_with(phase.name().as_bytes()))?;
    Some(Position { step, phase })
}

/// CRC-32C, masked as TensorFlow's records have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc = !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift));
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// A protobuf message, field by field.
#[derive(Default)]
struct Proto(Vec<u8>);

impl Proto {
    fn integer(self, field: u8, value: u64) -> Self {
        self.raw(&[field << 3]).varint(value)
    }

    fn double(self, field: u8, value: f64) -> Self {
        self.raw(&[field << 3 | 1]).raw(&value.to_le_bytes())
    }

    fn float(self, field: u8, value: f32) -> Self {
        self.raw(&[field << 3 | 5]).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u8, bytes: &[u8]) -> Self {
        self.raw(&[field << 3 | 2]).varint(bytes.len() as u64).raw(bytes)
    }

    fn message(self, field: u8, message: Self) -> Self {
        self.bytes(field, &message.0)
    }

    fn varint(self, value: u64) -> Self {
        if value < 0x80 { self.raw(&[value as u8]) } else { self.raw(&[value as u8 | 0x80]).varint(value >> 7) }
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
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
