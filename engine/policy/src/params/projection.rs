//! The linear maps that LoRA can target.

use std::str::FromStr;

use crate::error::{Error, Result};

/// One of a block's linear maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
    /// Granite 4's gate and up in one, and its down.
    InputLinear,
    OutputLinear,
    /// Gated DeltaNet's.
    InQkv,
    InZ,
    InB,
    InA,
    Out,
}

impl Projection {
    pub const ALL: [Self; 14] = [
        Self::Query,
        Self::Key,
        Self::Value,
        Self::Output,
        Self::Gate,
        Self::Up,
        Self::Down,
        Self::InputLinear,
        Self::OutputLinear,
        Self::InQkv,
        Self::InZ,
        Self::InB,
        Self::InA,
        Self::Out,
    ];

    pub const ATTENTION: [Self; 4] = [Self::Query, Self::Key, Self::Value, Self::Output];
    pub const LINEAR_ATTENTION: [Self; 5] = [Self::InQkv, Self::InZ, Self::InB, Self::InA, Self::Out];

    /// The last part of its module's name in transformers.
    pub fn name(self) -> &'static str {
        match self {
            Self::Query => "q_proj",
            Self::Key => "k_proj",
            Self::Value => "v_proj",
            Self::Output => "o_proj",
            Self::Gate => "gate_proj",
            Self::Up => "up_proj",
            Self::Down => "down_proj",
            Self::InputLinear => "input_linear",
            Self::OutputLinear => "output_linear",
            Self::InQkv => "in_proj_qkv",
            Self::InZ => "in_proj_z",
            Self::InB => "in_proj_b",
            Self::InA => "in_proj_a",
            Self::Out => "out_proj",
        }
    }
}

impl FromStr for Projection {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|projection| projection.name() == name).ok_or_else(|| {
            Error::Input(format!("{name:?} is no projection. Choose from {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}
