//! Bodies that the host holds for a guest. Without a bound, unread responses would be memory that no limit sees.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;

use crate::{
    Failure, FailureKind,
    bindings::invalid,
    limits::{MAX_HTTP_BODY_BYTES, MIB},
};

/// Sums one instance's buffers.
pub(crate) struct BufferMeter {
    limit: u64,
    used: AtomicU64,
}

impl BufferMeter {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    pub fn buffer(self: &Arc<Self>) -> Buffer {
        Buffer { bytes: Vec::new(), meter: Arc::clone(self) }
    }

    /// `bytes` count until the last part of the result is dropped.
    pub fn hold(self: &Arc<Self>, bytes: &[u8]) -> Result<Bytes, Failure> {
        let mut buffer = self.buffer();
        buffer.extend(bytes)?;
        Ok(Bytes::from_owner(buffer))
    }
}

pub(crate) struct Buffer {
    bytes: Vec<u8>,
    meter: Arc<BufferMeter>,
}

impl Buffer {
    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        if self.bytes.len() + bytes.len() > MAX_HTTP_BODY_BYTES {
            return Err(invalid(format!("wrote an HTTP body over the limit of {} MiB", MAX_HTTP_BODY_BYTES >> 20)));
        }
        let BufferMeter { limit, used } = &*self.meter;
        let added = bytes.len() as u64;
        if used.fetch_add(added, Relaxed) + added > *limit {
            used.fetch_sub(added, Relaxed);
            let message = format!(
                "held HTTP bodies past its limit of {:.2} MiB; the plugin's `memory` setting raises it",
                *limit as f64 / MIB as f64
            );
            return Err(Failure::new(FailureKind::Memory, message));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.meter.used.fetch_sub(self.bytes.len() as u64, Relaxed);
    }
}
