//! How long to pause before a request is made again.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(500);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The pause that a response asks for. `retry-after-ms` is OpenAI's header, and `ratelimit-reset` is W&B's.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name: &str| Duration::try_from_secs_f64(text(name)?.parse().ok()?).ok();
    let date = || httpdate::parse_http_date(text("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    let milliseconds = seconds("retry-after-ms").map(|pause| pause / 1000);
    milliseconds.or_else(|| seconds("retry-after")).or_else(date).or_else(|| seconds("ratelimit-reset"))
}

/// Doubles each time, less up to a quarter at random, so that clients do not all come back at once.
pub(crate) fn back_off(earlier_pauses: usize) -> Duration {
    let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
    (FIRST_PAUSE * (1 << earlier_pauses.min(16))).min(LONGEST_PAUSE).mul_f64(1.0 - chance / 4.0)
}
