//! Brings one blob into the cache, whole and checked, or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use reqwest::StatusCode;
use reqwest::blocking::Response;

use super::Progress;
use super::cache::Cache;
use super::client::{Failure, HubClient, Metadata, Retries, off_the_runtime, text};

pub(super) struct Download<'a> {
    pub client: &'a HubClient,
    pub cache: &'a Cache,
    /// On the hub.
    pub path: &'a str,
    pub metadata: &'a Metadata,
    pub progress: Progress<'a>,
}

impl Download<'_> {
    pub fn run(&self) -> Result<(), Failure> {
        let _lock = self.cache.lock(&self.metadata.etag, || self.report(self.received()))?;
        let blob = self.cache.blob(&self.metadata.etag);
        if self.metadata.describes(&blob)? {
            return Ok(());
        }
        fs::create_dir_all(blob.parent().unwrap_or(&blob))?;
        let mut retries = Retries::new();
        let mut furthest = self.received();
        while let Err(failure) = off_the_runtime(|| self.attempt()) {
            if self.received() > furthest {
                furthest = self.received();
                retries = Retries::new();
            }
            retries.wait(failure)?;
        }
        Ok(fs::rename(self.partial(), blob)?)
    }

    /// Goes on from what an earlier attempt, or an earlier process, has left.
    fn attempt(&self) -> Result<(), Failure> {
        let start = self.received();
        if start == 0 || self.metadata.size.is_none_or(|size| start < size) {
            self.receive(start)?;
        }
        if self.metadata.describes(&self.partial())? {
            return Ok(());
        }
        let received = self.received();
        let Some(size) = self.metadata.size.filter(|size| *size != received) else {
            return self.discard("what arrived does not have the hash that the hub gave");
        };
        let reason = format!("{received} bytes arrived, and not {size}");
        // Without a hash, a short answer cannot be told from the text of an error.
        if received < size && self.metadata.etag.is_hash() {
            return Err(Failure::transient(reason));
        }
        self.discard(&reason)
    }

    fn receive(&self, asked_start: u64) -> Result<(), Failure> {
        let response = self.client.get(self.path, asked_start)?;
        let is_the_rest = |range: &str| range.starts_with(&format!("bytes {asked_start}-"));
        let start = match response.status() {
            // The server may pass over the range.
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT if text(&response, "content-range").is_some_and(is_the_rest) => asked_start,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                return self.discard("the hub did not send the rest of the file");
            }
            _ => return Err(Failure::status(&response)),
        };
        if let Some((length, size)) = response.content_length().zip(self.metadata.size)
            && response.status() == StatusCode::OK
            && length != size
        {
            return Err(Failure::transient(format!("the hub offered {length} bytes, and not {size}")));
        }
        let mut file = File::options().create(true).write(true).truncate(start == 0).open(self.partial())?;
        file.seek(SeekFrom::Start(start))?;
        self.copy(response, &mut file, start)?;
        Ok(file.sync_all()?)
    }

    /// Stops once there is too much, so that an endless answer cannot fill the disk.
    fn copy(&self, mut response: Response, file: &mut File, mut done: u64) -> Result<(), Failure> {
        let mut buffer = vec![0; 1 << 20];
        while self.metadata.size.is_none_or(|size| done <= size) {
            let count = response.read(&mut buffer).map_err(|error| Failure::network(&error))?;
            if count == 0 {
                break;
            }
            file.write_all(&buffer[..count])?;
            done += count as u64;
            self.report(done);
        }
        Ok(())
    }

    fn discard(&self, reason: &str) -> Result<(), Failure> {
        match fs::remove_file(self.partial()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Err(Failure::transient(reason)),
        }
    }

    fn report(&self, done: u64) {
        (self.progress)(done, self.metadata.size.unwrap_or(0).max(done));
    }

    fn received(&self) -> u64 {
        self.partial().metadata().map_or(0, |file| file.len())
    }

    /// Not huggingface_hub's `.incomplete`, which it would go on from with no check of the hash.
    fn partial(&self) -> PathBuf {
        self.cache.blob(&self.metadata.etag).with_added_extension("partial")
    }
}
