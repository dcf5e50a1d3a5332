//! The frequencies of rotary positions, and the ways to stretch them over a longer context.
//!
//! They are computed in f32 at each step where transformers does so: a far position multiplies any difference.

use std::f64::consts::TAU;

use serde_json::Map;

use super::family::Family;
use super::section::{ConfigSection, Read};

const ORIGINAL: &str = "original_max_position_embeddings";
const COMMON_KEYS: [&str; 4] = ["rope_type", "type", "rope_theta", "partial_rotary_factor"];
const LLAMA3_KEYS: [&str; 4] = ["factor", ORIGINAL, "low_freq_factor", "high_freq_factor"];
const YARN_KEYS: [&str; 9] = [
    "factor",
    ORIGINAL,
    "attention_factor",
    "mscale",
    "mscale_all_dim",
    "beta_fast",
    "beta_slow",
    "truncate",
    "attn_factor",
];

pub(super) struct Rope {
    pub frequencies: Vec<f32>,
    pub scale: f32,
    pub max_positions: usize,
    pub warning: Option<String>,
}

impl Rope {
    pub fn read(config: &ConfigSection, family: Family, head_dim: usize) -> Read<Self> {
        let defaults = family.defaults();
        let empty = Map::new();
        // transformers 4 writes the first and keeps `rope_theta` outside it. 5 writes the second.
        let section = config.section("rope_scaling")?.or(config.section("rope_parameters")?);
        let rope = section.unwrap_or_else(|| ConfigSection::root(&empty));
        config.only("rope_interleaved", false)?;
        config.only("partial_rotary_factor", 1)?;
        rope.only("partial_rotary_factor", 1)?;

        let theta = rope.positive_or("rope_theta", config.positive_or("rope_theta", defaults.rope_theta)?)?;
        let max_positions = config.positive_or("max_position_embeddings", defaults.max_positions)?;
        let original = config.positive_or(ORIGINAL, rope.positive_or(ORIGINAL, max_positions)?)? as f64;
        let frequency = |pair: usize| 1.0 / (theta as f32).powf((2 * pair) as f32 / head_dim as f32);
        let mut read =
            Self { frequencies: (0..head_dim / 2).map(frequency).collect(), scale: 1.0, max_positions, warning: None };

        // M-RoPE gives time, height and width a section of the pairs each. For text, all three are the position.
        let has_sections = family == Family::Qwen25Vl;
        let type_key = if rope.optional::<String>("rope_type")?.is_some() { "rope_type" } else { "type" };
        let own_keys: &[&str] = match rope.optional::<String>(type_key)?.as_deref() {
            None | Some("default") => &[],
            Some("mrope") if has_sections => &[],
            Some("linear") => {
                read.blend(rope.positive("factor")?, |_, _| 0.0);
                &["factor"]
            }
            Some("llama3") => {
                read.stretch_as_llama3(&rope, original)?;
                &LLAMA3_KEYS
            }
            Some("yarn") => {
                read.stretch_as_yarn(&rope, theta, original)?;
                &YARN_KEYS
            }
            Some(_) => return Err(rope.unsupported(type_key, r#""default", "linear", "llama3" or "yarn""#)),
        };
        let sections: &[&str] = if has_sections { &["mrope_section"] } else { &[] };
        rope.only_keys(&[&COMMON_KEYS, own_keys, sections].concat())?;
        Ok(read)
    }

    /// Slows each pair by `factor` to the degree that `kept`, from 0 to 1, does not keep it as it is.
    fn blend(&mut self, factor: f64, kept: impl Fn(usize, f32) -> f32) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let kept = kept(pair, *frequency).clamp(0.0, 1.0);
            *frequency = (1.0 - kept) * *frequency / factor as f32 + kept * *frequency;
        }
    }

    /// The blend is linear in the number of turns that a pair makes over the original context.
    fn stretch_as_llama3(&mut self, rope: &ConfigSection, original: f64) -> Read<()> {
        let few: f32 = rope.positive("low_freq_factor")?;
        let many: f32 = rope.positive("high_freq_factor")?;
        if many <= few {
            return Err(rope.malformed("high_freq_factor", "must be above low_freq_factor"));
        }
        let turns = |frequency: f32| original as f32 / (TAU as f32 / frequency);
        self.blend(rope.positive("factor")?, |_, frequency| (turns(frequency) - few) / (many - few));
        Ok(())
    }

    /// The blend is linear in a pair's index, and attention is sharpened to make up for the longer context.
    fn stretch_as_yarn(&mut self, rope: &ConfigSection, theta: f64, original: f64) -> Read<()> {
        if theta <= 1.0 {
            return Err(rope.malformed("rope_theta", "must be above 1 for YaRN"));
        }
        let factor = rope.positive_or("factor", self.max_positions as f64 / original)?;
        // transformers takes a 0 for a setting that is not given.
        let given = |key| match rope.optional::<f64>(key)? {
            None | Some(0.0) => Ok(None),
            Some(_) => rope.positive::<f64>(key).map(Some),
        };

        let pairs = self.frequencies.len() as f64;
        let pair_that_makes = |turns: f64| pairs * (original / (turns * TAU)).ln() / theta.ln();
        let mut first = pair_that_makes(given("beta_fast")?.unwrap_or(32.0));
        let mut last = pair_that_makes(given("beta_slow")?.unwrap_or(1.0));
        if rope.nullable("truncate", Some(true))? == Some(true) {
            first = first.floor();
            last = last.ceil();
        }
        let first = first.max(0.0);
        let last = last.min(2.0 * pairs - 1.0);
        let span = if first == last { 0.001 } else { last - first };
        self.blend(factor, |pair, _| 1.0 - (pair as f32 - first as f32) / span as f32);

        let sharpening = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        let usual = match given("mscale")?.zip(given("mscale_all_dim")?) {
            Some((own, all)) => sharpening(own) / sharpening(all),
            None => sharpening(1.0),
        };
        self.scale = rope.positive_or("attention_factor", usual)? as f32;
        // An adapter must fit the model that will load it, and that is transformers'.
        if let (Some(extra), None) = (given("attn_factor")?, given("attention_factor")?) {
            self.warning = Some(format!(
                "the model's config.json has attn_factor, which is not applied, here or in transformers. To train \
                 for a server that applies it, replace it with \"attention_factor\": {:.6}",
                usual * extra
            ));
        }
        // Qwen's instructions for a long context add YaRN and leave max_position_embeddings as it was.
        self.max_positions = self.max_positions.max((original * factor) as usize);
        Ok(())
    }
}
