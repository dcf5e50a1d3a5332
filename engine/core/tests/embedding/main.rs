//! The library as another program uses it: through its public API alone.

mod benchmarking;
mod errors;
mod evaluating;
mod events;
mod examples;
mod exporting;
mod generating;
mod host;
mod hosting;
mod native;
mod sampling;
mod scoring;
mod settings;
mod stepping;
mod supervised;
mod support;
mod traits;
