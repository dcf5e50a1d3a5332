//! Bodies and headers that the host holds for a guest. Unmetered, they would be memory that no limit sees.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    Failure, FailureKind,
    bindings::invalid,
    limits::{MAX_HTTP_BODY_BYTES, MIB},
};

/// Sums one instance's reservations.
struct Meter {
    limit: u64,
    used: AtomicUsize,
}

/// Bytes that count against an instance until this is dropped.
pub(crate) struct Reservation {
    bytes: usize,
    meter: Arc<Meter>,
}

impl Reservation {
    /// An instance's first, which is empty. It and all that are made from it share `limit`.
    pub fn first(limit: u64) -> Self {
        Self { bytes: 0, meter: Arc::new(Meter { limit, used: AtomicUsize::new(0) }) }
    }

    pub fn another(&self, bytes: usize) -> Result<Self, Failure> {
        let mut other = Self { bytes: 0, meter: Arc::clone(&self.meter) };
        other.grow(bytes)?;
        Ok(other)
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        let Meter { limit, used } = &*self.meter;
        self.bytes += bytes;
        if (used.fetch_add(bytes, Relaxed) + bytes) as u64 <= *limit {
            return Ok(());
        }
        let message = format!(
            "held HTTP requests and responses past its limit of {:.2} MiB; the plugin's `memory` setting raises it",
            *limit as f64 / MIB as f64
        );
        Err(Failure::new(FailureKind::Memory, message))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.meter.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// A body. As the owner of a `Bytes`, it counts until the last part of that is dropped.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    pub fn new(reservation: Reservation) -> Self {
        Self { bytes: Vec::new(), reservation }
    }

    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        if self.bytes.len() + bytes.len() > MAX_HTTP_BODY_BYTES {
            return Err(invalid(format!("has an HTTP body over the limit of {} MiB", MAX_HTTP_BODY_BYTES >> 20)));
        }
        self.reservation.grow(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
