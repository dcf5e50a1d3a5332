//! The `device` setting, and what it means for one of several processes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Device {
    Auto,
    Cpu,
    Cuda(u16),
}

impl TryFrom<String> for Device {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => (name.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda))
                .ok_or(r#"it must be "auto", "cpu", "cuda", or a GPU by its number, such as "cuda:1""#),
        }
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        match device {
            Device::Auto => "auto".into(),
            Device::Cpu => "cpu".into(),
            Device::Cuda(index) => format!("cuda:{index}"),
        }
    }
}

/// A process's place in its job. No file sets it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub rank: usize,
    pub ranks: usize,
    /// Among the ranks on its machine.
    pub local_rank: usize,
    pub local_ranks: usize,
}

impl Default for Placement {
    fn default() -> Self {
        Self { rank: 0, ranks: 1, local_rank: 0, local_ranks: 1 }
    }
}

impl Placement {
    /// Ranks take the visible GPUs in turn, from `first` on. So one that is shown a single GPU takes that.
    pub fn gpu(self, first: usize, visible: usize) -> usize {
        if first < visible { first + self.local_rank % (visible - first) } else { first }
    }

    /// An equal share of the machine's cores, unless the launcher has bound the rank to fewer.
    pub fn cores(self, allowed: usize, on_machine: usize) -> usize {
        (on_machine / self.local_ranks).clamp(1, allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_the_visible_gpus_in_turn() {
        let taken = |first, visible| {
            [0, 1, 2, 3]
                .map(|local_rank| Placement { rank: 0, ranks: 8, local_rank, local_ranks: 4 }.gpu(first, visible))
        };
        assert_eq!([taken(0, 8), taken(0, 1), taken(2, 4), taken(5, 4)], [[0, 1, 2, 3], [0; 4], [2, 3, 2, 3], [5; 4]]);
    }

    #[test]
    fn ranks_share_their_machines_cores() {
        let placement = Placement { local_ranks: 4, ..Placement::default() };
        assert_eq!([(16, 16), (2, 16), (2, 2)].map(|(allowed, all)| placement.cores(allowed, all)), [4, 2, 1]);
    }
}
