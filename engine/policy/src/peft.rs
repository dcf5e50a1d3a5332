//! The adapter as a folder that PEFT reads and writes.

use std::path::Path;

use candle_core::{DType, Tensor};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::files::read_json;
use crate::policy::Policy;
use crate::weights::{TensorFiles, write_tensors};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

impl Policy {
    pub fn save_adapter(&self, folder: &Path, base_model: &str) -> Result<()> {
        let lora = &self.adapters.lora;
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "r": lora.rank,
            "lora_alpha": lora.alpha,
            "lora_dropout": 0.0,
            "target_modules": lora.targets.iter().map(|target| target.name()).collect::<Vec<_>>(),
            "bias": "none",
            "inference_mode": true,
        });
        std::fs::create_dir_all(folder).map_err(Error::io(folder))?;
        write_tensors(&folder.join(WEIGHTS), self.adapters.named(&self.adapters.parameters)?, ("format", "pt"))?;
        let path = folder.join(CONFIG);
        std::fs::write(&path, format!("{config:#}\n")).map_err(Error::io(&path))
    }

    /// Takes the parameters of an adapter that has this policy's rank, alpha and targets.
    pub fn load_adapter(&mut self, folder: &Path) -> Result<()> {
        let (config, lora): (Value, _) = (read_json(&folder.join(CONFIG))?, &self.adapters.lora);
        let files = TensorFiles::open(&[folder.join(WEIGHTS)])?;
        let fits = config["r"] == lora.rank
            && config["lora_alpha"].as_f64().map(|alpha| alpha as f32) == Some(lora.alpha)
            && config["use_rslora"] != true
            && files.names().count() == 2 * self.adapters.targets().count();
        if !fits {
            let (folder, rank, alpha) = (folder.display(), lora.rank, lora.alpha);
            return Err(Error::Input(format!(
                "{folder} is not a plain LoRA of rank {rank} and alpha {alpha} on this run's projections"
            )));
        }
        let mut values = vec![0.0f32; self.adapters.parameters.elem_count()];
        for target in self.adapters.targets() {
            let a = files.read(&target.peft_name('A'), &[lora.rank, target.a.len() / lora.rank], DType::F32)?;
            let b = files.read(&target.peft_name('B'), &[target.columns.len(), lora.rank], DType::F32)?;
            values[target.a.clone()].copy_from_slice(&a.flatten_all()?.to_vec1()?);
            values[target.b.clone()].copy_from_slice(&b.t()?.flatten_all()?.to_vec1()?);
        }
        self.adapters.parameters = Tensor::new(values, &self.kernels.device)?;
        self.adapters.prepare(&self.kernels)
    }
}
