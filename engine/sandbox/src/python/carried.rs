//! The Python that this build carries, or why it has none.

#[cfg(not(feature = "python"))]
pub(crate) use absent::*;
#[cfg(feature = "python")]
pub(crate) use present::*;

#[cfg(feature = "python")]
mod present {
    use rollout_python::Component;
    use wasmtime::{Error, Result};

    const MISSING: &str = "this program was built without the interpreter. Build it again where `python3` has pip and \
        can reach a package index";

    pub fn interpreter() -> Result<&'static Component> {
        Ok(&rollout_python::INTERPRETER)
    }

    pub fn loader() -> Result<&'static Component> {
        Ok(&rollout_python::LOADER)
    }

    pub fn unpack(component: &Component) -> Result<Vec<u8>> {
        component.unpack().ok_or_else(|| Error::msg(MISSING))
    }

    pub fn worker() -> Result<&'static str> {
        Some(rollout_python::WORKER).filter(|program| !program.is_empty()).ok_or_else(|| Error::msg(MISSING))
    }
}

#[cfg(not(feature = "python"))]
mod absent {
    use wasmtime::{Error, Result};

    pub struct Component {
        pub sha256: &'static str,
    }

    fn left_out<T>() -> Result<T> {
        Err(Error::msg("this build leaves out the interpreter: it needs the cargo feature `python`"))
    }

    pub fn interpreter() -> Result<&'static Component> {
        left_out()
    }

    pub fn loader() -> Result<&'static Component> {
        left_out()
    }

    pub fn unpack(_: &Component) -> Result<Vec<u8>> {
        left_out()
    }

    pub fn worker() -> Result<&'static str> {
        left_out()
    }
}
