//! Safetensors files of floats, to read and to edit.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::support::Project;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");

#[derive(Clone, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub type Tensors = BTreeMap<String, Tensor>;

#[derive(Clone, Copy, Debug)]
pub enum Dtype {
    Bf16,
    F16,
    F32,
}

/// Copies the files of one folder of the fixtures into the project.
pub fn copy_fixture(project: &Project, fixture: &str, to: &str) {
    for entry in fs::read_dir(Path::new(FIXTURES).join(fixture)).unwrap().map(Result::unwrap) {
        project.write(&format!("{to}/{}", entry.file_name().display()), fs::read(entry.path()).unwrap());
    }
}

/// As a server does when it loads a weight.
pub fn nearest_bf16(value: f32) -> f32 {
    let bits = value.to_bits();
    f32::from_bits((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff_0000)
}

/// From this factor on, an f32's exponent and mantissa line up with an f16's.
const F16_SCALE: f32 = 1.0 / (1u128 << 112) as f32;

fn from_f16(bits: u16) -> f32 {
    let magnitude = f32::from_bits(u32::from(bits & 0x7fff) << 13) / F16_SCALE;
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// Towards zero.
fn to_f16(value: f32) -> u16 {
    let sign = u16::from(value.is_sign_negative()) << 15;
    sign | (((value.abs() * F16_SCALE).to_bits() >> 13) as u16 & 0x7fff)
}

pub fn read(path: &Path) -> Tensors {
    let bytes = fs::read(path).unwrap();
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut header: Map<String, Value> = serde_json::from_slice(header).unwrap();
    header.remove("__metadata__");
    let tensor = |(name, info): (String, Value)| {
        let [start, end]: [usize; 2] = serde_json::from_value(info["data_offsets"].clone()).unwrap();
        let halves = data[start..end].as_chunks().0.iter().copied().map(u16::from_le_bytes);
        let values = match info["dtype"].as_str().unwrap() {
            "F32" => data[start..end].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
            "BF16" => halves.map(|bits| f32::from_bits(u32::from(bits) << 16)).collect(),
            "F16" => halves.map(from_f16).collect(),
            other => panic!("{name} holds {other}"),
        };
        (name, Tensor { shape: serde_json::from_value(info["shape"].clone()).unwrap(), values })
    };
    header.into_iter().map(tensor).collect()
}

/// Writes the file again in `dtype`, after `change`.
pub fn edit(path: &Path, dtype: Dtype, change: impl FnOnce(&mut Tensors)) {
    let mut tensors = read(path);
    change(&mut tensors);
    let mut header = Map::new();
    let mut data = Vec::new();
    for (name, Tensor { shape, values }) in tensors {
        let start = data.len();
        for value in values {
            match dtype {
                Dtype::Bf16 => data.extend(&nearest_bf16(value).to_le_bytes()[2..]),
                Dtype::F16 => data.extend(to_f16(value).to_le_bytes()),
                Dtype::F32 => data.extend(value.to_le_bytes()),
            }
        }
        let dtype = format!("{dtype:?}").to_uppercase();
        header.insert(name, json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]}));
    }
    let header = serde_json::to_vec(&header).unwrap();
    fs::write(path, [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()).unwrap();
}
