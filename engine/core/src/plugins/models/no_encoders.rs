//! The encoders of a build with no tensor library.

use rollout_sandbox::{Caller, Failure};

use super::failure::unavailable;
use super::input::Input;
use crate::Result;
use crate::config::{HardwareSettings, HostModelSettings};
use crate::events::Notes;

pub(super) struct Encoders;

impl Encoders {
    pub fn new(_: &HostModelSettings, _: &HardwareSettings, _: Notes) -> Self {
        Self
    }

    pub fn load_chosen(&self) -> Result<()> {
        Ok(())
    }

    pub fn answer(&self, _: &[Input], _: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        Err(unavailable("this build has no embedding or entailment model: they need rollout-engine's `train` feature"))
    }
}
