//! Real components in the real sandbox. `scripts/build-guests` builds the guests.

mod calls;
#[cfg(target_os = "linux")]
#[path = "../../../../tests/cli/plugins/limits/costly.rs"]
mod costly;
mod demonstrations;
mod episodes;
#[cfg(unix)]
mod files;
mod http;
mod limits;
mod loading;
mod models;
#[cfg(target_os = "linux")]
mod process;
mod reuse;
mod support;
mod wasi;
