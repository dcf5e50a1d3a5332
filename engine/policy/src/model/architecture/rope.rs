//! The frequencies of rotary positions, and the ways to stretch them over a longer context.
//!
//! They are computed in f32 at each step where transformers does so: a far position multiplies any difference.

use std::f64::consts::TAU;

use serde_json::Map;

use super::Architecture;
use super::section::{ConfigSection, Read};

const ORIGINAL: &str = "original_max_position_embeddings";
const SHARE: &str = "partial_rotary_factor";
const COMMON_KEYS: [&str; 4] = ["rope_type", "type", "rope_theta", SHARE];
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

/// A rotary embedding.
#[derive(Clone, Debug)]
pub struct Rope {
    /// The angle per position of each pair. The pairs take the first elements of a head, and the rest stay as they are.
    pub frequencies: Vec<f32>,
    /// What the cosines and sines are multiplied by.
    pub scale: f32,
}

/// Where a family keeps the settings of one.
pub(super) struct RopeConfig<'a> {
    pub section: Option<ConfigSection<'a>>,
    /// Unless the section has its own.
    pub theta: f64,
    /// The default of `partial_rotary_factor`, in a family that reads it.
    pub rotated_share: Option<f64>,
    /// M-RoPE gives time, height and width some of the pairs each. For text, all three are the position.
    pub is_multimodal: bool,
}

impl<'a> RopeConfig<'a> {
    pub fn new(section: Option<ConfigSection<'a>>, theta: f64) -> Self {
        Self { section, theta, rotated_share: None, is_multimodal: false }
    }

    pub fn usual(config: &ConfigSection<'a>, default_theta: f64) -> Read<Self> {
        // transformers 4 writes the first and keeps `rope_theta` outside it. 5 writes the second.
        let section = config.section("rope_scaling")?.or(config.section("rope_parameters")?);
        Ok(Self::new(section, config.positive_or("rope_theta", default_theta)?))
    }
}

impl Architecture {
    /// Returns its place among the model's.
    pub(super) fn add_rope(&mut self, config: &ConfigSection, own: RopeConfig) -> Read<usize> {
        let empty = Map::new();
        let rope = own.section.unwrap_or_else(|| ConfigSection::root(&empty));
        config.only("rope_interleaved", false)?;
        let rotated = match own.rotated_share {
            Some(default) => {
                (self.head_dim as f64 * rope.positive_or(SHARE, config.positive_or(SHARE, default)?)?) as usize
            }
            None => config.only(SHARE, 1).and(rope.only(SHARE, 1)).map(|()| self.head_dim)?,
        };
        if rotated == 0 || rotated.next_multiple_of(2) > self.head_dim {
            return Err(config.malformed(SHARE, "must leave from 2 to head_dim elements to rotate"));
        }

        let theta = rope.positive_or("rope_theta", own.theta)?;
        let original = config.positive_or(ORIGINAL, rope.positive_or(ORIGINAL, self.max_positions)?)? as f64;
        let frequency = |pair: usize| 1.0 / (theta as f32).powf((2 * pair) as f32 / rotated as f32);
        let mut read = Rope { frequencies: (0..rotated.div_ceil(2)).map(frequency).collect(), scale: 1.0 };

        let type_key = if rope.optional::<String>("rope_type")?.is_some() { "rope_type" } else { "type" };
        let own_keys: &[&str] = match rope.optional::<String>(type_key)?.as_deref() {
            None | Some("default") => &[],
            Some("mrope") if own.is_multimodal => &[],
            Some("linear") => {
                read.blend(rope.positive("factor")?, |_, _| 0.0);
                &["factor"]
            }
            Some("llama3") => {
                read.stretch_as_llama3(&rope, original)?;
                &LLAMA3_KEYS
            }
            Some("yarn") => {
                read.stretch_as_yarn(&rope, theta, original, self)?;
                &YARN_KEYS
            }
            Some(_) => return Err(rope.unsupported(type_key, r#""default", "linear", "llama3" or "yarn""#)),
        };
        let sections: &[&str] = if own.is_multimodal { &["mrope_section", "mrope_interleaved"] } else { &[] };
        rope.only_keys(&[&COMMON_KEYS, own_keys, sections].concat())?;
        self.ropes.push(read);
        Ok(self.ropes.len() - 1)
    }

    /// One that rotates by no angle, for layers that have no rotary embedding.
    pub(super) fn add_no_rope(&mut self) -> usize {
        self.ropes.push(Rope { frequencies: vec![0.0; self.head_dim / 2], scale: 1.0 });
        self.ropes.len() - 1
    }

    /// Makes attention multiply its scores by `factor`, and not by `1 / √head_dim`. Queries and keys each get the root
    /// of the difference as they are rotated, so the embeddings must have been added, and must cover whole heads.
    pub(super) fn scale_attention(&mut self, factor: f64) {
        let gain = (factor * (self.head_dim as f64).sqrt()).sqrt();
        self.ropes.iter_mut().for_each(|rope| rope.scale *= gain as f32);
    }
}

impl Rope {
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
    fn stretch_as_yarn(
        &mut self,
        rope: &ConfigSection,
        theta: f64,
        original: f64,
        model: &mut Architecture,
    ) -> Read<()> {
        if theta <= 1.0 {
            return Err(rope.malformed("rope_theta", "must be above 1 for YaRN"));
        }
        let factor = rope.positive_or("factor", model.max_positions as f64 / original)?;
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
            model.warnings.push(format!(
                "the model's config.json has attn_factor, which is not applied, here or in transformers. To train \
                 for a server that applies it, replace it with \"attention_factor\": {:.6}",
                usual * extra
            ));
        }
        // Qwen's instructions for a long context add YaRN and leave max_position_embeddings as it was.
        model.max_positions = model.max_positions.max((original * factor) as usize);
        Ok(())
    }
}
