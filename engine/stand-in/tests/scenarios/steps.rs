//! Whole steps at real shapes and lengths. With `--nocapture`, each prints its counts.

use rollout_stand_in::{Event, Report, Settings, Tally};

use crate::model::{Model, QWEN3_0_6B, QWEN3_5_4B, QWEN3_8B};
use crate::project::Project;

const GROUPS: [u32; 2] = [8, 8];
const LENGTHS: [u32; 2] = [512, 1024];

/// The rows of one step's tree, where a group's completions share their prompt and nothing else.
const TREE_ROWS: u64 = 8 * (512 + 8 * 1023);

/// A card that holds the weights, the gradient and both moments of 8B parameters in f32.
fn large_card() -> Settings {
    Settings { memory_bytes: 192_000_000_000, ..Settings::default() }
}

fn print_counts(title: &str, report: &Report) {
    let steps = report.decoding_steps();
    let range = |tallies: &[Tally], count: fn(&Tally) -> u64| {
        let counts = || tallies.iter().map(count);
        let mean = counts().sum::<u64>() / tallies.len() as u64;
        format!("{} to {}, mean {mean}", counts().min().unwrap(), counts().max().unwrap())
    };
    let passes = report.training_passes();
    let mut lines = vec![format!("{title}: {} decoding steps, {} training passes", steps.len(), passes.len())];
    for (kind, tallies) in [("decoding step", &steps), ("training pass", &passes)] {
        lines.push(format!("  launches in a {kind}: {}", range(tallies, Tally::launches)));
        lines.push(format!("    bytes read: {}", range(tallies, Tally::bytes_read)));
        lines.push(format!("    bytes written: {}", range(tallies, Tally::bytes_written)));
        lines.push(format!("    bytes uploaded: {}", range(tallies, |tally| tally.bytes_uploaded)));
        lines.push(format!("    waits: {}", range(tallies, |tally| tally.waits)));
        let largest = tallies.iter().max_by_key(|tally| tally.launches()).unwrap();
        let names = largest.by_name.iter().map(|(name, counts)| format!("{name} {}", counts.launches));
        lines.push(format!("    at most: {}", Vec::from_iter(names).join(", ")));
    }
    for kernel in ["query_gradient", "key_gradient"] {
        let most = passes.iter().map(|pass| pass.of(kernel).balance.most_over_mean).fold(0.0, f64::max);
        lines.push(format!("  a block of {kernel} has at most {most:.2} times the mean work"));
    }
    println!("{}", lines.join("\n"));
}

/// The rows that went backwards through the decoder, by the launches of SwiGLU's gradient.
fn trained_rows(report: &Report, model: Model) -> u64 {
    let bytes: u64 = report.training_passes().iter().map(|pass| pass.of("swiglu_backward").bytes_written).sum();
    bytes / (model.layers * 2 * model.intermediate * 2)
}

/// For each decoding step, the bytes that it reads over those that it must: the weights, each sequence's state, and
/// each distinct token's keys and values.
fn read_over_needed(steps: &[Tally], model: Model, weight_bytes: u64) -> Vec<f64> {
    // A batch's first step has the capture, and is not among these.
    let generated = (1..u64::from(LENGTHS[1])).cycle();
    let needed =
        generated.map(|tokens| weight_bytes + 64 * model.state_bytes() + (8 * 512 + 64 * tokens) * model.token_bytes());
    steps.iter().zip(needed).map(|(step, needed)| step.bytes_read() as f64 / needed as f64).collect()
}

/// Asserts what holds for any training pass of a model with so many layers.
fn check_passes(report: &Report, model: Model) {
    for pass in report.training_passes() {
        assert!(pass.launches() < 150 * model.layers, "{} launches", pass.launches());
        // They come from the positions, which are 4 bytes a row.
        let angles = pass.of("rotary_angles");
        let rows = angles.bytes_written / (4 * model.rotated());
        assert!(angles.bytes_uploaded <= 8 * rows, "{} bytes for {rows} rows", angles.bytes_uploaded);
        assert_eq!(pass.of("rotary_forward").bytes_uploaded + pass.of("rotary_backward").bytes_uploaded, 0);
        for kernel in ["query_gradient", "key_gradient"] {
            let most_over_mean = pass.of(kernel).balance.most_over_mean;
            assert!((1.0..=2.0).contains(&most_over_mean), "{kernel}: {most_over_mean}");
        }
    }
}

/// Two steps of 64 sequences. A decoding step must read `weight_bytes`, and may read `allowed` times what it must.
fn whole_steps(title: &str, model: Model, card: Settings, settings: &str, weight_bytes: u64, allowed: f64) -> Report {
    let outcome = Project::new(model, card).bench(GROUPS, LENGTHS, settings);
    let report = outcome.is_sound();
    print_counts(title, report);
    assert_eq!(report.count(|event| matches!(event, Event::OutOfMemory)), 0);

    let steps = report.decoding_steps();
    assert_eq!(steps.len(), 2 * 1023);
    assert!(steps.iter().all(|step| step.launches() <= 400));
    let ratios = read_over_needed(&steps, model, weight_bytes);
    let worst = ratios.iter().copied().fold(0.0, f64::max);
    println!("  read over needed: mean {:.3}, at most {worst:.3}", ratios.iter().sum::<f64>() / ratios.len() as f64);
    assert!(ratios.iter().all(|ratio| (1.0..=allowed).contains(ratio)), "{worst}");

    let rows = trained_rows(report, model);
    assert!(rows.abs_diff(2 * TREE_ROWS) < 64, "{rows} rows were trained on");
    check_passes(report, model);
    outcome.report
}

fn bf16_bytes(model: Model) -> u64 {
    2 * (model.body_weights() + model.head_weights())
}

fn adapter_bytes(model: Model) -> u64 {
    2 * model.adapter_weights(16)
}

#[test]
fn lora_at_0_6b() {
    let weight_bytes = bf16_bytes(QWEN3_0_6B) + adapter_bytes(QWEN3_0_6B);
    whole_steps("0.6B, LoRA", QWEN3_0_6B, Settings::default(), "", weight_bytes, 1.15);
}

#[test]
fn lora_at_8b() {
    let weight_bytes = bf16_bytes(QWEN3_8B) + adapter_bytes(QWEN3_8B);
    let report = whole_steps("8B, LoRA", QWEN3_8B, Settings::default(), "", weight_bytes, 1.15);
    // A pass for each group, and one for the top of the tree, where prompts start alike.
    assert!(report.training_passes().len() <= 2 * (8 + 1));
}

#[test]
fn a_4bit_base_at_8b() {
    let model = Model { stored_in_4bit: true, ..QWEN3_8B };
    // 64 codes share a scale in f32.
    let weight_bytes = model.body_weights() / 64 * (32 + 4) + 2 * model.head_weights() + adapter_bytes(model);
    whole_steps("8B, 4 bits", model, Settings::default(), "", weight_bytes, 1.15);
}

#[test]
fn full_fine_tuning_at_8b_passes_32_bits() {
    let report = whole_steps("8B, full", QWEN3_8B, large_card(), "use_peft=false", bf16_bytes(QWEN3_8B), 1.15);
    // Each of two updates writes the parameters and two moments, in f32.
    assert!(report.total().of("adamw").bytes_written > (2 * 3 * 4) << 32);
}

#[test]
fn qwen3_5_at_4b() {
    let weight_bytes = bf16_bytes(QWEN3_5_4B) + adapter_bytes(QWEN3_5_4B);
    let report = whole_steps("Qwen3.5-4B, LoRA", QWEN3_5_4B, Settings::default(), "", weight_bytes, 1.15);
    assert!(report.decoding_steps().iter().all(|step| step.of("delta_step").launches == 24));
    assert!(report.training_passes().iter().all(|pass| pass.of("delta_gradient").launches % 24 == 0));
}

#[test]
fn qwen3_5_in_4_bits_in_full_and_in_episodes() {
    let model = Model { layers: 4, vocab: 9000, ..QWEN3_5_4B };
    let quantised = Project::new(Model { stored_in_4bit: true, ..model }, Settings::default());
    let outcome = quantised.bench([2, 8], [100, 40], "");
    assert!(outcome.is_sound().decoding_steps().iter().all(|step| step.of("dequantise_nf4").launches == 0));

    let project = Project::new(model, Settings::default());
    let outcome = project.bench([2, 8], [100, 40], "use_peft=false micro_batch_tokens=128");
    assert!(outcome.is_sound().training_passes().iter().all(|pass| pass.of("sum_rows").launches > 0));
    project.run("bench --workload multi-turn --steps 1 --prompts 2", "").is_sound();
}

#[test]
fn one_sequence_of_8000_tokens() {
    let model = QWEN3_8B;
    let outcome = Project::new(model, Settings::default()).bench([1, 2], [7872, 128], "max_concurrent_sequences=1");
    let report = outcome.is_sound();
    print_counts("8B, 8,000 tokens", report);
    let steps = report.decoding_steps();
    let cache_bytes = steps.iter().map(Tally::bytes_read).max().unwrap() - bf16_bytes(model);
    assert!((7999..12_000).contains(&(cache_bytes / model.token_bytes())), "{cache_bytes} bytes");
    let blocks = steps.iter().map(|step| step.of("decode").balance.busy_blocks).min().unwrap();
    println!("  blocks of its attention: {blocks} or more");
    assert!(blocks >= 100, "{blocks}");
    check_passes(report, model);
}

#[test]
fn a_large_batch_decodes_at_once() {
    let outcome = Project::new(QWEN3_0_6B, Settings::default()).bench([32, 8], [64, 32], "");
    let steps = outcome.is_sound().decoding_steps();
    assert!(steps.iter().all(|step| step.of("sample").grids == [[256, 1, 1]]));
}

#[test]
fn heads_of_256() {
    let model = Model { head_dim: 256, heads: 8, kv_heads: 2, layers: 2, vocab: 9000, ..QWEN3_0_6B };
    let outcome = Project::new(model, Settings::default()).bench([2, 8], [512, 100], "");
    assert!(outcome.is_sound().total().of("key_gradient_256").launches > 0);
    check_passes(&outcome.report, model);
}

#[test]
fn an_environment() {
    let model = QWEN3_8B;
    let outcome = Project::new(model, Settings::default()).run("bench --workload multi-turn --steps 1 --prompts 8", "");
    let report = outcome.is_sound();
    print_counts("8B, episodes", report);
    // Two steps of 64 episodes, each with four replies of 32 tokens and three observations of 64.
    assert!(trained_rows(report, model) > 2 * 64 * (4 * 31 + 3 * 64));
    check_passes(report, model);
}

#[test]
fn supervised_steps_and_their_held_out_loss() {
    let model = QWEN3_0_6B;
    let project = Project::new(model, Settings::default());
    // The first words differ, so no two rows share a token.
    let row =
        |index| format!(r#"{{"prompt": "w{index}{}", "completion": "{}"}}"#, " w1".repeat(200), " w2".repeat(100));
    project.write("rows.jsonl", Vec::from_iter((10..30).map(row)).join("\n"));
    let outcome = project.run("sft --data rows.jsonl --steps 2", "");
    outcome.ends_with(0).says("held-out loss at step 2");
    assert!(!outcome.output.contains("reference"), "{}", outcome.output);
    // With no decoding, the report cannot tell these passes from the few rows of the start-up check.
    let bytes = outcome.report.total().of("swiglu_backward").bytes_written;
    let rows = bytes / (model.layers * 2 * model.intermediate * 2);
    assert!((2 * 8 * 301..2 * 8 * 320).contains(&rows), "{rows}");
}
