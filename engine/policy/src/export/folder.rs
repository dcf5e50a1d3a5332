//! The files of a model's folder: its weights in shards, its settings, and what other programs read beside them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::io::model_files::{CONFIG, GENERATION_CONFIG, ModelFiles, read_json};
use crate::io::tensors::{TensorFiles, write_tensors};
use crate::model::architecture::Architecture;
use crate::model::decoder::HEAD;

/// One shard is in memory at a time.
const SHARD_BYTES: usize = 2 << 30;

/// Without these, transformers makes no processor for a model that sees images.
const PROCESSOR_FILES: [&str; 3] =
    ["preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"];
/// They repeat `tokenizer.json` in older forms, which some converters prefer.
const VOCABULARY_FILES: [&str; 4] = ["tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json"];

/// Writes every tensor of `stored`, as `tensor` gives it from its name and shape, and the settings in `files`, which
/// will name `dtype`.
pub(super) fn write_model(
    files: &ModelFiles,
    stored: &TensorFiles,
    dtype: DType,
    folder: &Path,
    mut tensor: impl FnMut(&str, &[usize]) -> Result<Tensor>,
) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    let is_tied = Architecture::read(files)?.tied_head;
    let head = stored.stored_name(HEAD);
    let mut shards = Vec::<Vec<_>>::new();
    let mut planned_size = 0;
    for (name, shape) in stored.shapes()?.into_iter().filter(|(name, _)| !(is_tied && *name == head)) {
        shards.resize_with(shards.len().max(planned_size / SHARD_BYTES + 1), Vec::new);
        planned_size += shape.iter().product::<usize>() * dtype.size_in_bytes();
        shards.last_mut().expect("there is a shard").push((name, shape));
    }
    shards.retain(|shard| !shard.is_empty());
    let mut weight_map = BTreeMap::new();
    let mut total_size = 0;
    for (index, shard) in shards.iter().enumerate() {
        let file = match shards.len() {
            1 => "model.safetensors".to_owned(),
            count => format!("model-{:05}-of-{count:05}.safetensors", index + 1),
        };
        let mut tensors = Vec::new();
        for (name, shape) in shard {
            let tensor = tensor(name, shape)?.to_device(&Device::Cpu)?;
            total_size += tensor.elem_count() * tensor.dtype().size_in_bytes();
            tensors.push((name.clone(), tensor));
            weight_map.insert(name, file.clone());
        }
        write_tensors(&folder.join(&file), tensors, ("format", "pt"))?;
    }

    let write = |file: &str, json: &Value| {
        fs::write(folder.join(file), format!("{json:#}\n")).map_err(Error::io(&folder.join(file)))
    };
    if shards.len() > 1 {
        let index = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});
        write("model.safetensors.index.json", &index)?;
    }
    if let Some(path) = files.find(GENERATION_CONFIG) {
        write(GENERATION_CONFIG, &read_json(&path)?)?;
    }
    let mut config: Value = read_json(&files.path(CONFIG))?;
    describe_as(&mut config, if dtype == DType::F32 { "float32" } else { "bfloat16" });
    write(CONFIG, &config)
}

/// Transformers 4 reads `torch_dtype`, and 5 `dtype`.
fn describe_as(config: &mut Value, dtype: &str) {
    let Value::Object(settings) = config else { return };
    settings.remove("quantization_config");
    let key = if settings.contains_key("torch_dtype") { "torch_dtype" } else { "dtype" };
    settings.remove("dtype");
    settings.insert(key.to_owned(), dtype.into());
    for tower in ["text_config", "vision_config"] {
        settings.get_mut(tower).into_iter().for_each(|config| describe_as(config, dtype));
    }
}

/// Training needs none of them, so a model from the hub may have yet to get them.
pub(super) fn fetch_processor_files(files: &ModelFiles) -> Result<()> {
    if Architecture::read(files)?.is_text_tower {
        for file in PROCESSOR_FILES {
            files.obtain(file, &|_, _| ())?;
        }
    }
    Ok(())
}

/// Copies the processor's and the vocabulary's files, as far as they are on disk.
pub(super) fn copy_side_files(files: &ModelFiles, folder: &Path) -> Result<()> {
    for file in PROCESSOR_FILES.into_iter().chain(VOCABULARY_FILES) {
        let Some(from) = files.find(file) else { continue };
        let to = folder.join(file);
        // Not `fs::copy`, which would carry over a read-only mode.
        fs::write(&to, fs::read(&from).map_err(Error::io(&from))?).map_err(Error::io(&to))?;
    }
    Ok(())
}
