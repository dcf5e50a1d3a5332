//! AdamW's state as a file.

use std::path::Path;

use candle_core::Tensor;

use super::step::{AdamW, Moments};
use crate::error::{Error, Result};
use crate::io::state_file::{self, StateFile};

/// The version of the saved state, whose moments are in the layout of the trained parameters' flat buffer.
const FORMAT_VERSION: f64 = 2.0;

impl Moments {
    fn bits(&self) -> f64 {
        match self {
            Self::In32Bit { .. } => 32.0,
            Self::In8Bit { .. } => 8.0,
        }
    }

    /// By their names in the saved state.
    fn buffers(&self) -> Vec<(&'static str, &Tensor)> {
        match self {
            Self::In32Bit { first, second } => vec![("first_moment", first), ("second_moment", second)],
            Self::In8Bit { first, second } => vec![
                ("first_moment", &first.codes),
                ("first_absmax", &first.absmax),
                ("second_moment", &second.codes),
                ("second_absmax", &second.absmax),
            ],
        }
    }
}

impl AdamW {
    pub fn save(&self, path: &Path) -> Result<()> {
        let numbers = [("format_version", FORMAT_VERSION), ("bits", self.moments.bits()), ("updates", self.updates)];
        state_file::write(path, &numbers, &self.moments.buffers(), ("optimiser", "adamw"))
    }

    /// Takes up the state that [`Self::save`] wrote for the same trained parameters, in as many bits.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let file = StateFile::open(path)?;
        let name = path.display();
        let version = file.number("format_version")?;
        if version != FORMAT_VERSION {
            let advice = if version > FORMAT_VERSION { "Upgrade the engine" } else { "Start a new run" };
            return Err(Error::Input(format!("{name} has format version {version}. {advice}")));
        }
        let saved_bits = file.number("bits")?;
        let bits = self.moments.bits();
        if saved_bits != bits {
            let optim = if saved_bits == 8.0 { "adamw_8bit" } else { "adamw_torch" };
            return Err(Error::Input(format!(
                "{name} holds {saved_bits}-bit optimiser state, and this run keeps {bits}-bit state. \
                 Set `optim` to \"{optim}\" to resume from it"
            )));
        }
        let updates = file.number("updates")?;
        file.fill(&self.moments.buffers())?;
        self.updates = updates;
        Ok(())
    }
}
