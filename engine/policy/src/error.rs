use std::path::{Path, PathBuf};

use rollout_kernels::gpu::{is_gpu_fault, is_out_of_memory};

pub type Result<T> = std::result::Result<T, Error>;

/// Each message is whole: it names the cause and, where the user can mend it, the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the model {model:?}: {reason}")]
    ModelNotFound { model: String, reason: String },

    #[error(
        "cannot use the adapter {adapter}: there is no such folder, and the hub has no such repository with an \
         adapter_config.json, or refuses access to it. Check the spelling. For a private one, set HF_TOKEN"
    )]
    AdapterNotFound { adapter: String },

    #[error("cannot use the model {model:?}: {reason}")]
    Unsupported { model: String, reason: String },

    #[error("{} is not valid: {reason}. Download or save the file again", path.display())]
    Malformed { path: PathBuf, reason: String },

    #[error(
        "cannot download {file} of {model:?}: {reason}. \
         Check the network, the disk and HF_ENDPOINT, or give a folder that holds the model"
    )]
    Download { model: String, file: String, reason: String },

    #[error("cannot download the data set {name:?}: {reason}. Check the network, the disk and HF_ENDPOINT")]
    DatasetDownload { name: String, reason: String },

    /// Any other fault in what the user gave.
    #[error("{0}")]
    Input(String),

    #[error(
        "the GPU ran out of memory. Set `load_in_4bit = true`, leave `gradient_checkpointing` unset, lower \
         `max_completion_length` or `lora_r`, shorten the prompts, choose a smaller `model`, or stop other programs on \
         the GPU"
    )]
    OutOfMemory,

    /// The GPU cannot be used again by this process.
    #[error("{0}")]
    GpuFault(String),

    #[error(transparent)]
    Kernel(rollout_kernels::Error),

    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
}

impl From<rollout_kernels::Error> for Error {
    fn from(error: rollout_kernels::Error) -> Self {
        if is_out_of_memory(&error) {
            Self::OutOfMemory
        } else if is_gpu_fault(&error) {
            Self::GpuFault(format!(
                "a kernel faulted on the GPU: {error}. Please report this, with the name of the GPU. A run with \
                 CUDA_LAUNCH_BLOCKING=1 and `cuda_graph = false` names the kernel that is at fault"
            ))
        } else {
            Self::Kernel(error)
        }
    }
}

impl Error {
    /// Whether the fault lies in what the user gave, and not in the machine or the network.
    pub fn is_input(&self) -> bool {
        match self {
            Self::ModelNotFound { .. } | Self::Unsupported { .. } | Self::Malformed { .. } | Self::Input(_) => true,
            Self::AdapterNotFound { .. } => true,
            Self::DatasetDownload { .. } | Self::GpuFault(_) => false,
            Self::Download { .. } | Self::OutOfMemory | Self::Kernel(_) | Self::Io { .. } => false,
        }
    }

    /// For `map_err`.
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    pub(crate) fn malformed(path: &Path, reason: impl ToString) -> Self {
        Self::Malformed { path: path.to_owned(), reason: reason.to_string() }
    }
}
