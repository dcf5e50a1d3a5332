//! The library as another program uses it: through its public API alone.

mod examples;
mod host;
mod native;
mod sampling;
mod scoring;
mod stepping;
mod support;
mod traits;
