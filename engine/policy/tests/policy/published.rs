//! The settings of published models, whose weights the tests do not have.

use rollout_policy::{Architecture, Biases, LayerKind};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const QWEN2_BIASES: Biases = Biases { qkv: true, attention_output: false, mlp: false };

pub fn read_config(config: &Value) -> Architecture {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    Architecture::read(&locate(folder.path())).unwrap()
}

/// `sizes` are the vocabulary, the two widths, the layers, and the query and key heads.
fn qwen(model_type: &str, sizes: [usize; 6], others: Value) -> Architecture {
    let [vocab, hidden, intermediate, layers, heads, kv_heads] = sizes;
    let mut config = json!({
        "model_type": model_type, "vocab_size": vocab, "hidden_size": hidden, "intermediate_size": intermediate,
        "num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": kv_heads,
        "hidden_act": "silu", "attention_dropout": 0.0, "rms_norm_eps": 1e-6, "rope_theta": 1e6,
        "use_sliding_window": false, "max_window_layers": layers, "tie_word_embeddings": false,
    });
    config.as_object_mut().unwrap().extend(others.as_object().unwrap().clone());
    let read = read_config(&config);
    assert_eq!(windows_of(&read), vec![None; layers]);
    read
}

fn qwen3_8b(positions: usize, rope_scaling: Value) -> Architecture {
    let others = json!({
        "head_dim": 128, "attention_bias": false, "sliding_window": null,
        "max_position_embeddings": positions, "rope_scaling": rope_scaling,
    });
    qwen("qwen3", [151_936, 4096, 12_288, 36, 32, 8], others)
}

const SEVEN_B: [usize; 6] = [152_064, 3584, 18_944, 28, 28, 4];

#[test]
fn qwen25_coder_05b_has_a_tied_head_and_a_window_that_is_off() {
    let others = json!({"tie_word_embeddings": true, "sliding_window": 32_768, "max_position_embeddings": 32_768});
    let read = qwen("qwen2", [151_936, 896, 4864, 24, 14, 2], others);
    assert_eq!((read.head_dim, read.biases, read.tied_head, read.qk_norm.is_some()), (64, QWEN2_BIASES, true, false));
}

#[test]
fn qwen25_7b_is_read_whole_and_in_nf4() {
    let whole = qwen("qwen2", SEVEN_B, json!({"sliding_window": 131_072, "use_mrope": false}));
    assert_eq!(
        (whole.head_dim, whole.biases, whole.tied_head, whole.stored_in_4bit),
        (128, QWEN2_BIASES, false, false)
    );
    let nf4 = json!({
        "quant_method": "bitsandbytes", "load_in_4bit": true, "load_in_8bit": false, "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": true, "bnb_4bit_compute_dtype": "bfloat16", "bnb_4bit_quant_storage": "uint8",
    });
    assert!(qwen("qwen2", SEVEN_B, json!({"quantization_config": nf4})).stored_in_4bit);
}

#[test]
fn yarn_lengthens_qwen25s_context() {
    let yarn = json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768});
    let read = qwen("qwen2", SEVEN_B, json!({"max_position_embeddings": 32_768, "rope_scaling": yarn}));
    assert_eq!(read.max_positions, 131_072);
    assert_eq!(read.warnings, [""; 0]);
}

#[test]
fn qwen25_vl_7b_is_qwen25_7b_for_text() {
    let others = json!({
        "architectures": ["Qwen2_5_VLForConditionalGeneration"], "sliding_window": 32_768,
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        "vision_config": {"depth": 32, "hidden_size": 1280, "window_size": 112},
    });
    let text = Architecture { is_text_tower: true, ..qwen("qwen2", SEVEN_B, json!({})) };
    assert_eq!(format!("{:?}", qwen("qwen2_5_vl", SEVEN_B, others)), format!("{text:?}"));
}

#[test]
fn qwen3_8b_has_head_norms_and_no_biases() {
    let read = qwen3_8b(40_960, Value::Null);
    assert_eq!(
        (read.qk_norm.is_some(), read.biases, read.ropes[0].scale, read.max_positions),
        (true, Biases::default(), 1.0, 40_960)
    );
}

#[test]
fn deepseek_r1_0528_qwen3_8b_slows_its_slow_pairs_fourfold() {
    let yarn = json!({
        "rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768,
        "attn_factor": 0.878_248_856_286_941_9,
    });
    let read = qwen3_8b(131_072, yarn);
    let plain = qwen3_8b(40_960, Value::Null).ropes.remove(0).frequencies;
    assert_eq!((read.ropes[0].frequencies[0], read.ropes[0].frequencies[63]), (plain[0], plain[63] / 4.0));
    assert!((read.ropes[0].scale - 1.138_629).abs() < 1e-6 && read.max_positions == 131_072);
    assert_mentions(read.warnings.concat(), &["attn_factor", "not applied", "\"attention_factor\": 1.000000"]);
}

/// Its `text_config` has only what differs from transformers' defaults, as transformers 4 names it.
#[test]
fn gemma_3_4b_has_a_rotary_embedding_for_each_kind_of_layer() {
    let read = read_config(&json!({
        "model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "vision_config": {"patch_size": 14},
        "text_config": {
            "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10_240, "num_hidden_layers": 34,
            "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024,
        },
    }));
    assert_eq!((read.vocab, read.heads, read.kv_heads, read.head_dim, read.tied_head), (262_208, 8, 4, 256, true));
    let [sliding, full] = [(Some(1024), 1), (None, 0)].map(|(window, rope)| LayerKind::Attention { window, rope });
    assert_eq!(read.layers[4..7], [sliding, full, sliding]);
    let middle_pairs = Vec::from_iter(read.ropes.iter().map(|rope| (rope.frequencies[64], rope.scale)));
    assert_eq!(middle_pairs, [(1e-3 / 8.0, 1.0), (1e-2, 1.0)]);
}

#[test]
fn qwen35_4b_has_three_linear_layers_to_each_full_one() {
    let rope = json!({
        "mrope_interleaved": true, "mrope_section": [11, 11, 10], "rope_type": "default", "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
    });
    let read = read_config(&json!({
        "model_type": "qwen3_5", "architectures": ["Qwen3_5ForConditionalGeneration"], "tie_word_embeddings": true,
        "text_config": {
            "model_type": "qwen3_5_text", "hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32,
            "attn_output_gate": true, "full_attention_interval": 4, "mlp_only_layers": [], "mtp_num_hidden_layers": 1,
            "rope_parameters": rope,
        },
    }));
    let is_linear = Vec::from_iter(read.layers.iter().map(|layer| matches!(layer, LayerKind::DeltaNet(_))));
    assert_eq!(is_linear, [true, true, true, false].repeat(8));
    assert_eq!((read.head_dim, read.ropes[0].frequencies.len(), read.is_text_tower), (256, 32, true));
}
