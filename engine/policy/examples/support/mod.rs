use std::error::Error;
use std::fs;
use std::path::Path;

use rollout_policy::{Architecture, GpuOptions, Lora, ModelFiles, Policy, PolicyOptions, Precision, Projection};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
struct AdapterConfig {
    base_model_name_or_path: Option<String>,
    r: usize,
    lora_alpha: f32,
    target_modules: Vec<String>,
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    Ok(read().map_err(|error| format!("{}: {error}", path.display()))?)
}

/// A PEFT adapter on `model`, or else on the model that the adapter names.
pub fn load_policy(
    model: Option<&str>,
    adapter: &Path,
    precision: Precision,
    gpu: Option<GpuOptions>,
) -> Result<Policy> {
    let config: AdapterConfig = read_json(&adapter.join("adapter_config.json"))?;
    let model = model.or(config.base_model_name_or_path.as_deref()).ok_or("the adapter names no base model")?;
    let files = ModelFiles::locate(model)?;
    let targeted = |projection: &Projection| config.target_modules.iter().any(|name| name == projection.name());
    let targets = Projection::ALL.into_iter().filter(targeted).collect();
    let lora = Lora { rank: config.r, alpha: config.lora_alpha, targets };
    let options = PolicyOptions { gpu, precision, threads: 0, lora, seed: 0 };
    let mut policy = Policy::load(Architecture::read(&files)?, &files.weights(&|_, _| ())?, &options)?;
    policy.take_warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    policy.load_adapter(adapter)?;
    Ok(policy)
}
