//! What a plugin gives an encoder.

use rollout_sandbox::Claim;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Text(String),
    Claim(Claim),
}

impl Input {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Claim(claim) => claim.premise.len() + claim.hypothesis.len(),
        }
    }
}
