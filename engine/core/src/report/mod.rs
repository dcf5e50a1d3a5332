//! `report.html` and the PNG plots, made from a run folder's files alone. See `docs/reference/run-folder.md`.

mod chart;
mod comparison;
mod completions;
mod curve;
mod estimate;
mod groups;
mod html;
mod listing;
mod page;
mod picture;
mod plots;
mod record;
mod sample;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::record::Record;
use crate::events::{Event, Subscriber};
use crate::{Error, Remedy, Result};

const PAGE: &str = "report.html";
const REWARD_PLOT: &str = "reward.png";
const BEFORE_AFTER_PLOT: &str = "before_after.png";
/// How every page of ours begins.
const PAGE_OPENING: &str = r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-"#;

const LEAST_PAUSE: Duration = Duration::from_secs(5);
/// A pause is this many times as long as the drawing before it, so that drawing takes at most 1% of a run.
const PAUSE_PER_COST: u32 = 100;

/// Keeps the report of a growing run folder fresh.
pub(crate) struct LiveReport {
    record: Record,
    due: Instant,
    is_failing: bool,
    /// Whether a step has been made since the run began or resumed.
    has_new_steps: bool,
}

impl LiveReport {
    pub fn new(folder: &Path) -> Self {
        Self { record: Record::new(folder), due: Instant::now(), is_failing: false, has_new_steps: false }
    }

    /// Draws the page, unless that was done a moment ago. Of failures in a row, only the first is returned.
    fn refresh(&mut self) -> Result<()> {
        if Instant::now() < self.due {
            return Ok(());
        }
        // Reading is not counted: each line is read once, however long the pauses are.
        let read = self.record.catch_up();
        let began = Instant::now();
        let drawn = read.and_then(|()| self.write_page());
        self.due = Instant::now() + LEAST_PAUSE.max(began.elapsed() * PAUSE_PER_COST);
        if std::mem::replace(&mut self.is_failing, drawn.is_err()) { Ok(()) } else { drawn }
    }

    /// Draws the page and the plots now.
    fn finish(&mut self) -> Result<()> {
        self.record.catch_up()?;
        self.write_page()?;
        self.write(REWARD_PLOT, &plots::reward(&self.record).to_png()?)?;
        self.write(BEFORE_AFTER_PLOT, &plots::before_and_after(&self.record).to_png()?)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        write_atomically(&self.record.folder.join(name), |file| file.write_all(bytes))
    }

    fn write_page(&self) -> Result<()> {
        write_atomically(&self.record.folder.join(PAGE), |file| write!(file, "{}", page::of_run(&self.record)))
    }
}

impl Subscriber for LiveReport {
    fn on_event(&mut self, event: &Event, warnings: &mut Vec<String>) -> Result<()> {
        self.has_new_steps |= matches!(event, Event::Stepped(_));
        let drawn = match event {
            Event::SummarySaved if self.has_new_steps => self.refresh(),
            Event::Ended { .. } => self.finish(),
            _ => Ok(()),
        };
        warnings.extend(drawn.err().map(|error| format!("the report is not up to date: {error}")));
        Ok(())
    }
}

/// Draws a run's page and plots into its folder, and returns the page's path.
///
/// It replaces no file but its own. To write the page to another path, give [`compare_runs`](crate::compare_runs) the
/// one run.
pub fn redraw(folder: impl AsRef<Path>) -> Result<PathBuf> {
    let folder = folder.as_ref();
    let mut report = LiveReport { record: Record::new(folder).checked()?, ..LiveReport::new(folder) };
    let page = folder.join(PAGE);
    check_replaceable(&page)?;
    // Other trainers write a metrics.jsonl too, and plots of their own.
    let is_ours = page.exists() || folder.join("samples.jsonl").exists();
    if let Some(plot) = [REWARD_PLOT, BEFORE_AFTER_PLOT].iter().find(|plot| !is_ours && folder.join(plot).exists()) {
        return Err(not_ours(&folder.join(plot)));
    }
    report.finish()?;
    Ok(page)
}

/// Writes a page to `out`: that of the one run, or one that compares several. Returns their table, header first.
pub fn compare(folders: &[impl AsRef<Path>], out: impl AsRef<Path>) -> Result<Vec<Vec<String>>> {
    if folders.is_empty() {
        return Err(Error::bad_input("there is no run to compare. Give at least one run folder".into()));
    }
    let out = out.as_ref();
    let mut records = Vec::new();
    for folder in folders {
        let record = Record::new(folder.as_ref()).checked()?;
        let mut record = if folders.len() > 1 { record.without_samples() } else { record };
        record.catch_up()?;
        records.push(record);
    }
    let page = match &records[..] {
        [record] => page::of_run(record).to_string(),
        records => comparison::page(records),
    };
    if out.is_dir() {
        return Err(Error::bad_input(format!("{} is a folder, not a file", out.display()))
            .with_path(out)
            .with_remedies([Remedy::ChangeDestination]));
    }
    check_replaceable(out)?;
    if let Some(parent) = out.parent() {
        fs::create_dir_all(parent).map_err(Error::writing(out))?;
    }
    write_atomically(out, |file| file.write_all(page.as_bytes()))?;
    Ok(comparison::table(&records))
}

/// Only a report gives way to another, or an empty file such as `mktemp` makes.
fn check_replaceable(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    if !path.is_file() {
        return Err(not_ours(path));
    }
    let mut opening = Vec::new();
    let read = File::open(path).and_then(|file| file.take(PAGE_OPENING.len() as u64).read_to_end(&mut opening));
    read.map_err(Error::reading(path))?;
    if opening.is_empty() || opening == PAGE_OPENING.as_bytes() { Ok(()) } else { Err(not_ours(path)) }
}

fn not_ours(path: &Path) -> Error {
    Error::bad_input(format!("{} exists, and is no report of the engine's", path.display()))
        .with_path(path)
        .with_remedies([Remedy::ChangeDestination])
}

/// Through a rename, so that a browser never sees half a file. A run and `engine report` may both be drawing.
fn write_atomically(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    // A link stays one.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let write = || -> io::Result<()> {
        let mut builder = tempfile::Builder::new();
        // The mode of any new file, less the umask. tempfile's own would keep a web server from reading the page.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let file = builder.suffix(".partial").tempfile_in(target.parent().unwrap_or(Path::new(".")))?;
        let mut file = io::BufWriter::new(file);
        fill(&mut file)?;
        file.into_inner().map_err(io::IntoInnerError::into_error)?.persist(&target)?;
        Ok(())
    };
    write().map_err(Error::writing(path))
}

#[cfg(test)]
mod tests;
