//! The Python that the engine carries. Internal to `rollout-engine`.
//!
//! The components are too large to commit or to publish in a crate, so the build script makes them from `guest/` and
//! the SDK.

use std::io::Read;

use flate2::read::GzDecoder;

/// CPython and its standard library as a WASM component.
pub struct Component {
    /// In hex. It finds the compiled code in a cache, with no need to unpack the component.
    pub sha256: &'static str,
    compressed: &'static [u8],
}

/// For untrusted code, with the world in `interpreter.wit`.
pub static INTERPRETER: Component = Component {
    sha256: include_str!(concat!(env!("OUT_DIR"), "/interpreter.sha256")),
    compressed: include_bytes!(concat!(env!("OUT_DIR"), "/interpreter.wasm.gz")),
};

/// For a plugin that is a Python file, with the world in `loader.wit`.
pub static LOADER: Component = Component {
    sha256: include_str!(concat!(env!("OUT_DIR"), "/loader.sha256")),
    compressed: include_bytes!(concat!(env!("OUT_DIR"), "/loader.wasm.gz")),
};

/// The program of a worker process, as a line that holds a Python string. Empty if the build script could not make it.
pub static WORKER: &str = include_str!(concat!(env!("OUT_DIR"), "/worker.txt"));

impl Component {
    /// `None` if the build script could not make it.
    pub fn unpack(&self) -> Option<Vec<u8>> {
        let mut component = Vec::new();
        GzDecoder::new(self.compressed).read_to_end(&mut component).ok()?;
        (!component.is_empty()).then_some(component)
    }
}
