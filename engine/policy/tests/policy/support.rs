use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::{
    Architecture, GpuOptions, LayerKind, Lora, Method, ModelFiles, PassOptions, PassReport, Policy, PolicyOptions,
    Precision, Projection, Sequence,
};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const REAL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub type Tensors = BTreeMap<String, Vec<f32>>;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

pub fn locate(folder: &Path) -> ModelFiles {
    ModelFiles::locate(folder.to_str().unwrap()).unwrap()
}

pub fn model_files(model: &str) -> ModelFiles {
    if model == REAL { ModelFiles::locate(REAL).unwrap() } else { locate(&fixture(model)) }
}

pub fn windows_of(architecture: &Architecture) -> Vec<Option<usize>> {
    let window = |layer: &LayerKind| if let LayerKind::Attention { window, .. } = layer { *window } else { None };
    architecture.layers.iter().map(window).collect()
}

/// A fixture that the test may change.
pub fn copy_of(name: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Sets some top-level keys of a JSON file.
pub fn edit_json(path: &Path, changes: &Value) {
    let mut json: Value = read_json(path);
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(path, json.to_string()).unwrap();
}

pub fn expected<T: DeserializeOwned>(name: &str) -> T {
    read_json(&fixture(&format!("expected/{name}.json")))
}

pub fn read_tensors(path: &Path) -> Tensors {
    let bytes = fs::read(path).unwrap();
    let floats = |data: &[u8]| data.as_chunks::<4>().0.iter().map(|word| f32::from_le_bytes(*word)).collect();
    SafeTensors::deserialize(&bytes)
        .unwrap()
        .iter()
        .map(|(name, view)| (name.to_owned(), floats(view.data())))
        .collect()
}

pub fn expected_tensors(name: &str) -> Tensors {
    read_tensors(&fixture(&format!("expected/{name}.safetensors")))
}

/// Asserts that the user is blamed, in a message that has each of `words`.
#[track_caller]
pub fn assert_refused<T>(result: rollout_policy::Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, where a message with {words:?} was expected") };
    assert!(error.is_input(), "not an input error: {error}");
    assert_mentions(error, words);
}

#[track_caller]
pub fn assert_mentions(message: impl Display, words: &[&str]) {
    let message = message.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}

/// The largest of some errors. A NaN among them is a failure, where `max` would pass over it.
pub fn worst(errors: impl IntoIterator<Item = f64>) -> f64 {
    errors.into_iter().inspect(|error| assert!(error.is_finite())).reduce(f64::max).unwrap()
}

pub fn gaps(ours: &[f32], theirs: &[f32]) -> Vec<f64> {
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).map(|(a, b)| (f64::from(*a) - f64::from(*b)).abs()).collect()
}

/// The norm of the difference over the norm of `theirs`.
pub fn relative_error(ours: &[f32], theirs: &[f32]) -> f64 {
    let difference: f64 = gaps(ours, theirs).iter().map(|gap| gap * gap).sum();
    (difference / theirs.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>()).sqrt()
}

pub fn worst_relative_error(ours: &Tensors, theirs: &Tensors) -> f64 {
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    worst(ours.values().zip(theirs.values()).map(|(ours, theirs)| relative_error(ours, theirs)))
}

/// The formula of `tests/oracles/make_policy.py`: values in [-1, 1).
pub fn noise(name: &str) -> impl Iterator<Item = f32> + use<> {
    let seed = name.bytes().fold(0u32, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    (0u32..).map(move |index| {
        let bits = (index ^ seed).wrapping_mul(0x9E37_79B1).wrapping_add(seed);
        let bits = (bits ^ (bits >> 15)).wrapping_mul(0x85EB_CA6B);
        let bits = (bits ^ (bits >> 13)).wrapping_mul(0xC2B2_AE35);
        (bits >> 8) as f32 / (1 << 23) as f32 - 1.0
    })
}

/// A model, an adapter and a batch, with what transformers and PEFT computed from them.
#[derive(Clone, Deserialize)]
pub struct Case {
    pub model: String,
    pub rank: usize,
    pub alpha: f32,
    pub targets: Vec<String>,
    pub amplitude: f32,
    pub temperature: f32,
    pub batch: Vec<Row>,
    pub greedy: Vec<Greedy>,
    /// PyTorch's own, in bf16.
    pub bf16_errors: Errors,
}

/// Against PyTorch in f32. Those of log-probs are absolute, and those of gradients relative.
#[derive(Clone, Debug, Deserialize)]
pub struct Errors {
    pub mean_log_prob: f64,
    pub worst_log_prob: f64,
    pub whole_gradient: f64,
    pub worst_gradient: f64,
}

#[derive(Clone, Deserialize)]
pub struct Row {
    pub tokens: Vec<u32>,
    #[serde(deserialize_with = "ones")]
    pub mask: Vec<bool>,
    pub d_loss: Vec<f32>,
    pub log_probs: Vec<f32>,
}

#[derive(Clone, Deserialize)]
pub struct Greedy {
    pub prompt: Vec<u32>,
    pub tokens: Vec<u32>,
}

fn ones<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<bool>, D::Error> {
    Ok(Vec::<u8>::deserialize(deserializer)?.into_iter().map(|flag| flag == 1).collect())
}

pub fn sequences(rows: &[Row]) -> Vec<Sequence<'_>> {
    rows.iter().map(|row| Sequence { tokens: &row.tokens, mask: &row.mask }).collect()
}

pub fn uncut(temperature: f32) -> PassOptions {
    PassOptions { temperature, micro_batch_tokens: usize::MAX }
}

impl Case {
    pub fn named(name: &str) -> Self {
        expected(name)
    }

    /// With a new adapter, whose B is zero.
    pub fn fresh_policy(&self, precision: Precision, threads: usize) -> Policy {
        self.fresh_policy_on(None, precision, threads)
    }

    pub fn fresh_policy_on(&self, gpu: Option<GpuOptions>, precision: Precision, threads: usize) -> Policy {
        self.load(&PolicyOptions { gpu, threads, ..self.options(precision) })
    }

    pub fn options(&self, precision: Precision) -> PolicyOptions {
        let targeted = |projection: &Projection| self.targets.iter().any(|name| name == projection.name());
        let targets = Projection::ALL.into_iter().filter(targeted).collect();
        PolicyOptions::new(Method::Lora(Lora { rank: self.rank, alpha: self.alpha, targets }), precision)
    }

    pub fn load(&self, options: &PolicyOptions) -> Policy {
        let files = model_files(&self.model);
        Policy::load(Architecture::read(&files).unwrap(), &files.weights(&|_, _| ()).unwrap(), options).unwrap()
    }

    /// With the oracle's adapter, whose B is not zero.
    pub fn policy(&self, precision: Precision, threads: usize) -> Policy {
        self.adapted(self.fresh_policy(precision, threads))
    }

    pub fn adapted(&self, mut policy: Policy) -> Policy {
        let tensors = policy.parameters().unwrap().into_iter().map(|(name, values)| {
            let width = values.len() / self.rank;
            let shape = if name.contains("lora_A") { vec![self.rank, width] } else { vec![width, self.rank] };
            let values = noise(&name).take(values.len()).map(|value| value * self.amplitude);
            (name, shape, values.flat_map(f32::to_le_bytes).collect::<Vec<u8>>())
        });
        let tensors = Vec::from_iter(tensors);
        let views = tensors
            .iter()
            .map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
        let folder = TempDir::new().unwrap();
        safetensors::serialize_to_file(views, None, &folder.path().join("adapter_model.safetensors")).unwrap();
        let config =
            json!({"peft_type": "LORA", "r": self.rank, "lora_alpha": self.alpha, "target_modules": self.targets});
        fs::write(folder.path().join("adapter_config.json"), config.to_string()).unwrap();
        policy.load_adapter(folder.path()).unwrap();
        policy
    }

    /// One forward and backward pass, with the loss times `scale`. Returns the log-probs, end to end.
    pub fn accumulate(&self, policy: &mut Policy, rows: &[Row], scale: f32) -> Vec<f32> {
        let d_loss = |index: usize, _: &[f32]| rows[index].d_loss.iter().map(|d| d * scale).collect();
        policy.forward_backward(&sequences(rows), uncut(self.temperature), d_loss).unwrap().log_probs.concat()
    }

    pub fn accumulate_in(
        &self,
        policy: &mut Policy,
        rows: &[Row],
        micro_batch_tokens: usize,
    ) -> rollout_policy::Result<PassReport> {
        let options = PassOptions { temperature: self.temperature, micro_batch_tokens };
        policy.forward_backward(&sequences(rows), options, |index, _| rows[index].d_loss.clone())
    }

    pub fn log_probs(&self, policy: &Policy) -> Vec<f32> {
        policy.log_probs(&sequences(&self.batch), uncut(self.temperature)).unwrap().concat()
    }

    pub fn expected_log_probs(&self) -> Vec<f32> {
        self.batch.iter().flat_map(|row| row.log_probs.clone()).collect()
    }
}
