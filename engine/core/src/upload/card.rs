//! The model card.

use std::path::Path;

use serde_json::{Value, json};

use crate::config::Settings;

const SHOWN_SETTINGS: [&str; 8] = [
    "loss_type",
    "learning_rate",
    "beta",
    "prompts_per_step",
    "num_generations",
    "max_completion_length",
    "temperature",
    "seed",
];

/// `summary` is the run's `summary.json`.
pub(super) fn write(settings: &Settings, summary: &Value, plots: &[&str]) -> String {
    let library = if settings.policy.use_peft { "peft" } else { "transformers" };
    let what = if settings.policy.use_peft { "A LoRA adapter for" } else { "A fine-tune of" };
    // The hub refuses a card whose `base_model` is not one of its names.
    let path = Path::new(&settings.policy.model);
    let is_local = path.is_absolute() || path.exists();
    let base = if is_local { path.file_name().unwrap_or_default().to_string_lossy() } else { path.to_string_lossy() };
    let base_line = if is_local { String::new() } else { format!("base_model: {}\n", json!(base)) };
    let title = settings.tracking.run_name.as_ref().or(settings.hub.hub_model_id.as_ref()).map_or("", String::as_str);
    let sft_steps = summary["sft"]["steps"].as_u64().unwrap_or(0);
    let grpo_steps = summary["steps"].as_u64().unwrap_or(0).saturating_sub(sft_steps);
    let (tags, steps) = match (sft_steps, grpo_steps) {
        (0, _) => ("- grpo\n", format!("{grpo_steps} steps of GRPO")),
        (_, 0) => ("- sft\n", format!("{sft_steps} supervised steps")),
        _ => ("- sft\n- grpo\n", format!("{sft_steps} supervised steps and then {grpo_steps} of GRPO")),
    };
    let mut card = format!(
        "---\n{base_line}library_name: {library}\npipeline_tag: text-generation\ntags:\n{tags}- rollout-engine\n---\n\n\
         # {title}\n\n{what} `{base}`, trained for {steps} with rollout-engine {}.\n",
        env!("CARGO_PKG_VERSION"),
    );

    let stages = ["before", "after_sft", "after"].into_iter().filter(|when| *when != "after_sft" || grpo_steps > 0);
    let rows: String = stages.filter_map(|when| result_row(when, &summary["eval"][when])).collect();
    if !rows.is_empty() {
        card += "\n## Held-out reward\n\n| training | mean | 95% interval | tasks |\n|---|---|---|---|\n";
        card += &rows;
    }
    card.extend(plots.iter().map(|plot| format!("\n![{plot}]({plot})\n")));

    let values = serde_json::to_value(settings).unwrap_or_default();
    card += "\n## Settings\n\n| setting | value |\n|---|---|\n";
    card.extend(SHOWN_SETTINGS.iter().map(|name| format!("| `{name}` | {} |\n", values[name])));
    let of_sft = ["batch_size", "learning_rate"].into_iter().filter(|name| !values["sft"][name].is_null());
    card.extend(of_sft.map(|name| format!("| `sft.{name}` | {} |\n", values["sft"][name])));
    card
}

fn result_row(when: &str, evaluation: &Value) -> Option<String> {
    let end = |index: usize| evaluation["reward_interval"][index].as_f64();
    let interval = end(0).zip(end(1)).map(|(low, high)| format!("{low:.3} to {high:.3}")).unwrap_or_default();
    Some(format!("| {when} | {:.3} | {interval} | {} |\n", evaluation["reward"].as_f64()?, evaluation["tasks"]))
}
