//! Running out of memory, giving it back, and buffers too large for candle's kernels.

use rollout_stand_in::{Event, Report, Settings};

use crate::model::{Model, QWEN3_0_6B, QWEN3_5_4B, QWEN3_8B, SMALL};
use crate::project::{Outcome, Project};

/// After each time that the pool was trimmed, its unused bytes and those in use.
fn trims(events: &[Event]) -> Vec<(u64, u64)> {
    let trim =
        |event: &Event| if let Event::Trim { reserved, used } = *event { Some((reserved - used, used)) } else { None };
    events.iter().filter_map(trim).collect()
}

#[test]
fn a_run_recovers_from_a_lack_of_memory_and_gives_back_what_it_took() {
    let project = Project::new(QWEN3_0_6B, Settings { memory_bytes: 4_000_000_000, ..Settings::default() });
    let outcome = project.bench([2, 8], [512, 512], "micro_batch_tokens=8192 gradient_checkpointing=false");
    let Report { events } = outcome.says("the GPU ran out of memory, so the work was done again").is_sound();
    let after_each_lack = Vec::from_iter(events.split(|event| matches!(event, Event::OutOfMemory)).skip(1));
    assert!(!after_each_lack.is_empty());
    for events in after_each_lack {
        assert!(matches!(trims(events)[..], [(0, _), ..]), "{:?}", trims(events));
    }
}

#[test]
fn weights_that_fill_their_share_of_the_card_still_leave_room_for_whole_passes() {
    let outcome = Project::new(QWEN3_0_6B, Settings::default()).bench([1, 4], [64, 16], "gpu_memory_utilization=0.01");
    outcome.says("max_concurrent_sequences 4, micro_batch_tokens 128").says("`gpu_memory_utilization` and other");
    let report = outcome.is_sound();
    assert_eq!((report.training_passes().len(), report.decoding_steps().len()), (2, 2 * 15));
}

#[test]
fn long_prompts_on_a_small_card_get_passes_that_fit() {
    let project = Project::new(QWEN3_8B, Settings { memory_bytes: 24 << 30, ..Settings::default() });
    let shortages = project.bench([3, 2], [8000, 8], "").is_sound().count(|event| matches!(event, Event::OutOfMemory));
    assert_eq!(shortages, 0);
}

#[test]
fn a_policy_that_is_dropped_gives_its_memory_back() {
    let outcome = Project::new(SMALL, Settings::default()).bench([2, 4], [40, 20], "");
    let cublas_workspace = 32 << 20;
    assert_eq!(trims(&outcome.is_sound().events), [(0, cublas_workspace)]);
}

/// Files of 2^32 parameters are too large to write here, so the limit comes down to the model's size.
#[test]
fn no_candle_kernel_meets_all_parameters_in_an_update_a_save_or_a_resume() {
    let model = Model { hidden: 1024, intermediate: 1024, ..SMALL };
    let card = Settings { index_limit: model.body_weights(), ..Settings::default() };
    for settings in ["optim=adamw_8bit", "dtype=float32", "dtype=float32 optim=adamw_8bit"] {
        let project = Project::new(model, card.clone());
        project.write("tasks.jsonl", r#"{"prompt": "the of and", "answer": "w1"}"#);
        project.write("engine.toml", "plugin_paths = ['builtin:answer']");
        let shared = "data=tasks.jsonl use_peft=false eval_tasks=0 prompts_per_step=1 num_generations=2";
        let run = |steps| project.run("run", &format!("{shared} max_completion_length=4 max_steps={steps} {settings}"));
        run(1).ends_with(0);
        let resumed = run(2);
        let moment_bytes = if settings.contains("8bit") { 1 } else { 4 };
        let restored_bytes = model.body_weights() * (4 + 2 * moment_bytes);
        assert!(resumed.ends_with(0).says("going on from").report.total().bytes_uploaded > restored_bytes);
    }
}

#[track_caller]
fn assert_estimate_is_near_the_peak(Outcome { output, .. }: &Outcome) {
    let number_after = |words: &str| -> f64 {
        output.split_once(words).unwrap().1.split([' ', '}', ',']).next().unwrap().parse().unwrap()
    };
    let estimate_over_peak = number_after("memory: about ") * 1024.0 / number_after(r#""peak_gpu_mib":"#);
    println!("the estimate over the peak: {estimate_over_peak:.2}");
    assert!((0.85..1.15).contains(&estimate_over_peak), "{output}");
}

#[test]
fn the_estimate_counts_the_scores_of_the_reference_attention() {
    let project = Project::new(Model { heads: 32, kv_heads: 1, head_dim: 8, ..SMALL }, Settings::default());
    assert_estimate_is_near_the_peak(project.bench([1, 2], [2000, 8], "").ends_with(0).says("slow reference"));
}

#[test]
fn the_estimate_counts_recurrent_states() {
    let project = Project::new(QWEN3_5_4B, Settings::default());
    // The peak is in generation for the first, and in training for the second.
    assert_estimate_is_near_the_peak(project.bench([32, 8], [16, 8], "micro_batch_tokens=256").ends_with(0));
    assert_estimate_is_near_the_peak(project.bench([2, 4], [3000, 64], "").ends_with(0));
}

#[test]
fn the_reference_attention_refuses_more_scores_than_32_bits_count() {
    let model = Model { heads: 128, head_dim: 8, ..SMALL };
    let project = Project::new(model, Settings::default());
    project.bench([1, 2], [6000, 2], "dtype=float32").ends_with(1).says("the reference attention cannot take");
}
