//! The language model under training. Internal to `rollout-engine`: nothing here is stable.
//!
//! A [`Policy`] is a decoder, trained in full or through a LoRA adapter. One set of weights serves both generation and
//! training. To follow a training step, read four files:
//!
//! 1. `generate/generator.rs` samples completions over a paged KV cache.
//! 2. `train/step.rs` computes their log-probs, takes the loss's gradient back, and applies it with [`AdamW`].
//! 3. `model/decoder.rs` runs the blocks, forwards and backwards, for both of those.
//! 4. `model/block.rs` is one of them, and its sub-layers are in `model/layers`.
//!
//! Each module imports only those above it in this table.
//!
//! | module | job |
//! |---|---|
//! | `error`, `threads` | what all the others use |
//! | `hub` | downloads, into the cache that huggingface_hub keeps |
//! | `io` | finding and reading the files of a model, an adapter or a data set |
//! | `text` | the tokenizer, chat templates and tool calls |
//! | `params` | the list of a model's parameters, and the weights and trained buffers that follow from it |
//! | `model` | the architecture, the decoder and its activations |
//! | `device`, `options` | where and how a policy runs |
//! | `memory` | how much work is done at once, and what a run will need |
//! | `policy` | all of those, loaded on one device |
//! | `generate`, `train` | its two uses |
//! | `export` | adapters and whole models, as PEFT and transformers save them |
//! | `encoders` | the small frozen models that rewards may call |

mod device;
mod encoders;
mod error;
mod export;
mod generate;
mod hub;
mod io;
mod memory;
mod model;
mod options;
mod params;
mod policy;
mod text;
mod threads;
mod train;

pub use device::{GpuOptions, KernelReport, any_gpu, any_gpu_stream, check_kernels, require_gpu, require_gpu_stream};
pub use encoders::{Embedder, Encoded, EncoderDevice, Entailer};
pub use error::{Error, Result};
pub use export::{BaseModel, RetainedUpdate, SavedAdapter, TrainedModel};
pub use generate::{BatchSize, Completion, Draws, FinishReason, GenerationOptions, Generator, Request, StopStrings};
pub use io::adapter_files::{NewerUpload, PROVENANCE, adapter_given_as_model, locate_adapter, model_provenance};
pub use io::dataset::{dataset_files, dataset_files_v1};
pub use io::model_files::ModelFiles;
pub use memory::{MemoryEstimate, Workload};
pub use model::architecture::{Architecture, Biases, LayerKind, NormPlacement, QkNorm, Rope};
pub use options::{Checkpointing, MemoryBudgets, PolicyOptions};
pub use params::lora::Lora;
pub use params::projection::Projection;
pub use params::trained::Method;
pub use policy::Policy;
pub use rollout_kernels::gpu::{KernelChoice, KernelStatus, gpu_count};
pub use rollout_kernels::ops::SamplingParams;
pub use rollout_kernels::{Capabilities, Isa, MemoryKind, Precision, random};
pub use text::calls::{ToolCalls, tool_calls};
pub use text::template::Reply;
pub use text::tokenizer::{ChatHeader, ChatPrompt, Tokenizer};
pub use train::{AdamSettings, AdamW, PassOptions, PassReport, Sequence, Update};
