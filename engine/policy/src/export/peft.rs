//! The adapter as a folder that PEFT reads and writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use candle_core::{DType, Tensor};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::io::adapter_files::{CONFIG, WEIGHTS, holds_adapter};
use crate::io::model_files::read_json;
use crate::io::tensors::{TensorFiles, write_tensors};
use crate::model::decoder::Decoder;
use crate::params::lora::{Lora, LoraLayout, PeftNaming};
use crate::params::projection::Projection;
use crate::policy::Policy;

/// Settings that make an adapter more than `W + scale · B · A` on every layer.
const NOT_IMPLEMENTED: [&str; 12] = [
    "use_dora",
    "use_qalora",
    "lora_bias",
    "fan_in_fan_out",
    "modules_to_save",
    "rank_pattern",
    "alpha_pattern",
    "layers_to_transform",
    "layer_replication",
    "trainable_token_indices",
    "target_parameters",
    "alora_invocation_tokens",
];

#[derive(Deserialize)]
struct Config {
    r: usize,
    lora_alpha: f32,
    use_rslora: Option<bool>,
    base_model_name_or_path: Option<String>,
}

/// An adapter on disk.
pub struct SavedAdapter {
    pub lora: Lora,
    pub base_model: Option<String>,
    folder: PathBuf,
    files: TensorFiles,
}

impl SavedAdapter {
    pub fn is_in(folder: &Path) -> bool {
        holds_adapter(folder)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let refused = |reason: String| Error::Input(format!("cannot use the adapter {}: {reason}", folder.display()));
        if !folder.exists() {
            return Err(refused("there is no such folder".to_owned()));
        }
        if let Some(file) = [CONFIG, WEIGHTS].into_iter().find(|file| !folder.join(file).is_file()) {
            return Err(refused(format!(
                "there is no {file}. Give the folder of a run that has saved its result, a checkpoint, or what PEFT's \
                 save_pretrained wrote"
            )));
        }
        let json: Value = read_json(&folder.join(CONFIG))?;
        if let Some(key) = unsupported_setting(&json) {
            return Err(refused(format!(
                "it sets {key} to {}, and only plain LoRA is supported. Merge it with PEFT, and train on the result",
                json[key]
            )));
        }
        let config = Config::deserialize(&json).map_err(|error| Error::malformed(&folder.join(CONFIG), error))?;
        let files = TensorFiles::open(&[folder.join(WEIGHTS)])?;
        let is_for = |name: &str, projection: &Projection| {
            name.contains(".layers.") && name.contains(&format!(".{}.lora_", projection.name()))
        };
        // Training on text leaves an image tower's `B` at 0, so that its matrices add nothing.
        for (name, shape) in files.shapes()? {
            let is_towers_b = is_in_image_tower(&name) && name.contains(".lora_B.");
            if is_towers_b && files.read(&name, &shape, DType::F32)?.abs()?.sum_all()?.to_scalar::<f32>()? != 0.0 {
                return Err(refused(format!("its {name:?} changes the image tower, and only text is supported")));
            }
        }
        if let Some(name) = text_names(&files).find(|name| !Projection::ALL.iter().any(|one| is_for(name, one))) {
            return Err(refused(format!(
                "it has {name:?}, and only the linear layers of the text model's blocks can be adapted"
            )));
        }
        let targets =
            Projection::ALL.into_iter().filter(|one| text_names(&files).any(|name| is_for(&name, one))).collect();
        // rsLoRA divides by the rank's root, which a larger alpha does too.
        let alpha = config.lora_alpha * if config.use_rslora == Some(true) { (config.r as f32).sqrt() } else { 1.0 };
        let lora = Lora { rank: config.r, alpha, targets };
        if !lora.scale().is_finite() {
            return Err(refused(format!("its lora_alpha over its r, {alpha} / {}, is not finite", config.r)));
        }
        if lora.targets.is_empty() {
            return Err(refused(format!("its {WEIGHTS} holds no tensor")));
        }
        let base_model = config.base_model_name_or_path.filter(|name| !name.is_empty());
        Ok(Self { lora, base_model, folder: folder.to_owned(), files })
    }

    /// `A` and `B` of one module, whose weight is `[outputs, inputs]`.
    pub(crate) fn matrices(&self, module: &str, [outputs, inputs]: [usize; 2]) -> Result<[Tensor; 2]> {
        let read = |matrix: char, shape: [usize; 2]| {
            let name = self.stored_name(module, matrix);
            if let Err(Error::Malformed { reason, .. }) = self.files.require_floats(&name, &shape) {
                return Err(self.misfit(&reason));
            }
            self.files.read(&name, &shape, DType::F32)
        };
        Ok([read('A', [self.lora.rank, inputs])?, read('B', [outputs, self.lora.rank])?])
    }

    /// A text tower's modules have the names of the class, and of the release of transformers, that PEFT wrapped.
    fn stored_name(&self, module: &str, matrix: char) -> String {
        let plain = |module: &str| PeftNaming::TextOnly.name(module, matrix);
        let nested = [PeftNaming::TextTower.name(module, matrix), plain(&format!("language_model.{module}"))];
        nested.into_iter().find(|name| self.files.has(name)).unwrap_or_else(|| plain(module))
    }

    /// Each target of each layer has its two matrices, and there are no others.
    pub(crate) fn check_fits(&self, decoder: &Decoder) -> Result<()> {
        let layers = decoder.architecture.layers.len();
        let mut unused: BTreeSet<String> = text_names(&self.files).collect();
        for spec in
            decoder.declared.parameters.projections().filter(|spec| self.lora.targets.contains(&spec.projection))
        {
            for name in ['A', 'B'].map(|matrix| self.stored_name(&spec.module, matrix)) {
                if !unused.remove(&name) {
                    return Err(self.misfit(&format!("it has no tensor {name}")));
                }
            }
        }
        match unused.first() {
            Some(name) => Err(self.misfit(&format!("{name:?} belongs to none of the model's {layers} layers"))),
            None => Ok(()),
        }
    }

    fn misfit(&self, reason: &str) -> Error {
        let base = self.base_model.as_ref().map(|base| format!(" It was made for {base:?}")).unwrap_or_default();
        let folder = self.folder.display();
        let rank = self.lora.rank;
        Error::Input(format!("{folder} is not a LoRA of rank {rank} for this model: {reason}.{base}"))
    }
}

fn is_in_image_tower(name: &str) -> bool {
    [".vision_tower.", ".visual."].iter().any(|tower| name.contains(tower))
}

fn text_names(files: &TensorFiles) -> impl Iterator<Item = String> {
    files.names().filter(|name| !is_in_image_tower(name))
}

fn unsupported_setting(config: &Value) -> Option<&'static str> {
    let is_set = |key: &&str| ![Value::Null, json!(false), json!([]), json!({})].contains(&config[*key]);
    let is_other = |key: &str, plain: &[&str]| config[key].as_str().is_some_and(|value| !plain.contains(&value));
    // The other ways to start an adapter change the base weights too.
    let choices: [(_, &[_]); 3] =
        [("peft_type", &["LORA"]), ("bias", &["none"]), ("init_lora_weights", &["gaussian", "eva", "orthogonal"])];
    let other = choices.into_iter().find(|(key, plain)| is_other(key, plain)).map(|(key, _)| key);
    other.or_else(|| NOT_IMPLEMENTED.into_iter().find(is_set))
}

impl Policy {
    fn lora_layout(&self) -> Result<&LoraLayout> {
        self.trained.layout.lora().ok_or_else(|| Error::Input("an adapter needs LoRA. Set `use_peft = true`".into()))
    }

    pub fn save_adapter(&self, folder: &Path, base_model: &str) -> Result<()> {
        let lora = &self.lora_layout()?.lora;
        let targets: Vec<_> = lora.targets.iter().map(|target| target.name()).collect();
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "r": lora.rank,
            "lora_alpha": lora.alpha,
            "lora_dropout": self.dropout.probability,
            // The image tower has modules of the same names. And on Qwen3.5's text model alone, whose modules have other
            // paths, PEFT then fails. With a list it would go on without the adapter's weights.
            "target_modules": match self.decoder.architecture.is_text_tower {
                true => json!(format!(r".*language_model\..*\.({})", targets.join("|"))),
                false => json!(targets),
            },
            "bias": "none",
            "inference_mode": true,
        });
        std::fs::create_dir_all(folder).map_err(Error::io(folder))?;
        write_tensors(&folder.join(WEIGHTS), self.trained.named(&self.trained.parameters)?, ("format", "pt"))?;
        let path = folder.join(CONFIG);
        std::fs::write(&path, format!("{config:#}\n")).map_err(Error::io(&path))
    }

    /// Takes the parameters of an adapter that has this policy's rank, alpha and targets.
    pub fn load_adapter(&mut self, folder: &Path) -> Result<()> {
        let saved = SavedAdapter::open(folder)?;
        let layout = self.lora_layout()?;
        let Lora { rank, alpha, targets } = &layout.lora;
        let same_targets = Projection::ALL.iter().all(|one| targets.contains(one) == saved.lora.targets.contains(one));
        if (saved.lora.rank, saved.lora.alpha) != (*rank, *alpha) || !same_targets {
            return Err(Error::Input(format!(
                "{} is not a LoRA of rank {rank} and alpha {alpha} on this run's projections",
                folder.display()
            )));
        }
        saved.check_fits(&self.decoder)?;
        let mut values = vec![0.0f32; layout.len];
        for target in layout.targets() {
            let [a, b] = saved.matrices(&target.module, [target.columns.len(), target.a.len() / rank])?;
            values[target.a.clone()].copy_from_slice(&a.flatten_all()?.to_vec1()?);
            values[target.b.clone()].copy_from_slice(&b.t()?.flatten_all()?.to_vec1()?);
        }
        self.trained.parameters = Tensor::new(values, &self.kernels.device)?;
        self.prepare_weights()
    }
}
