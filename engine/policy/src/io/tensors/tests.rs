//! Dequantised weights against bitsandbytes', bit for bit. `tests/oracles/make_nf4.py` made the checksums.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::{DType, Tensor};
use serde::Deserialize;

use super::TensorFiles;
use crate::io::model_files::ModelFiles;

#[derive(Deserialize)]
struct Expected {
    models: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    model: String,
    bf16: bool,
    weights: BTreeMap<String, ([usize; 2], u64)>,
}

fn checksum(weight: Tensor) -> u64 {
    let values = weight.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1::<f32>().unwrap();
    let terms = values.iter().zip((1..).step_by(2)).map(|(value, odd)| u64::from(value.to_bits()).wrapping_mul(odd));
    terms.fold(0, u64::wrapping_add)
}

#[test]
fn nf4_weights_equal_those_of_bitsandbytes() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let expected: Expected =
        serde_json::from_slice(&std::fs::read(fixtures.join("expected/nf4.json")).unwrap()).unwrap();
    let mut compared = 0;
    let mut different = Vec::new();
    for Model { model, bf16, weights } in expected.models {
        let place = if model.contains('/') { model.clone() } else { fixtures.join(&model).display().to_string() };
        let files = TensorFiles::open(&ModelFiles::locate(&place).unwrap().weights(&|_, _| ()).unwrap()).unwrap();
        let dtype = if bf16 { DType::BF16 } else { DType::F32 };
        for (name, (shape, theirs)) in weights {
            compared += 1;
            if checksum(files.read_as_quantised(&name, &shape, dtype).unwrap()) != theirs {
                different.push(format!("{model} {dtype:?} {name}"));
            }
            if files.stored_in_4bit && checksum(files.read(&name, &shape, dtype).unwrap()) != theirs {
                different.push(format!("{model} {dtype:?} {name}, as stored"));
            }
        }
    }
    assert_eq!((compared, different), (322, Vec::new()));
}
