//! The language model under training. Internal to `rollout-engine`: nothing here is stable.
//!
//! - [`ModelFiles`], [`Architecture`] and [`Tokenizer`] read a model as the hub stores it.
//! - [`Policy`] is a decoder, trained in full or through a LoRA adapter. One set of weights serves both of its uses:
//!   - [`Policy::generator`] samples completions over a paged KV cache;
//!   - [`Policy::forward`] and [`Policy::backward`] turn sequences into log-probs, and their gradient into the weights'.
//! - [`AdamW`] applies that gradient.
//! - [`Embedder`] and [`Entailer`] are the small frozen models that rewards may call.

mod adapter_files;
mod architecture;
mod calls;
mod dataset;
mod decoder;
mod device;
mod encoders;
mod error;
mod estimate;
mod exchange;
mod export;
mod files;
mod full;
mod generation;
mod hub;
mod layers;
mod lora;
mod memory;
mod optimiser;
mod packing;
mod peft;
mod policy;
mod projection;
mod splits;
mod state_file;
mod tape;
mod template;
mod threads;
mod tokenizer;
mod trained;
mod training;
mod weights;

pub use adapter_files::{NewerUpload, PROVENANCE, adapter_given_as_model, locate_adapter, model_provenance};
pub use architecture::Architecture;
pub use calls::tool_calls;
pub use dataset::{dataset_files, dataset_files_v1};
pub use device::{GpuOptions, KernelReport, any_gpu, check_kernels, require_gpu};
pub use encoders::{Embedder, Encoded, EncoderDevice, Entailer};
pub use error::{Error, Result};
pub use estimate::{MemoryEstimate, Workload};
pub use export::{BaseModel, RetainedUpdate, TrainedModel};
pub use files::ModelFiles;
pub use generation::{BatchSize, Completion, FinishReason, GenerationOptions, Generator, Request, StopStrings};
pub use lora::Lora;
pub use memory::{ACTIVATION_CACHE_BYTES, Checkpointing};
pub use optimiser::{AdamSettings, AdamW, Update};
pub use packing::{Sequence, micro_batches};
pub use peft::SavedAdapter;
pub use policy::{Policy, PolicyOptions};
pub use projection::Projection;
pub use rollout_kernels::gpu::{KernelChoice, KernelStatus, gpu_count};
pub use rollout_kernels::ops::SamplingParams;
pub use rollout_kernels::{Capabilities, Isa, MemoryKind, Precision, random};
pub use template::Reply;
pub use tokenizer::{ChatPrompt, Tokenizer};
pub use trained::Method;
pub use training::ForwardPass;
