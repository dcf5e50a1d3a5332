//! A few of a step's samples, short enough for a terminal.

use rollout_sandbox::printable;

use crate::config::OutputSettings;
use crate::data::prompt::last_message;
use crate::events::StepReport;
use crate::types::Sample;

const PROMPT_CHARACTERS: usize = 100;
const REPLY_CHARACTERS: usize = 200;

/// Two lines for each, from the best reward to the worst. Most steps have none.
pub(crate) fn of_step(report: &StepReport, settings: &OutputSettings) -> Vec<String> {
    let is_due = report.step == 1 || report.step.is_multiple_of(settings.log_completions_steps);
    if !(settings.log_completions && is_due) {
        return Vec::new();
    }
    let mut ranked: Vec<&Sample> = report.samples.iter().collect();
    let rank = |sample: &Sample| sample.reward.unwrap_or(f64::NEG_INFINITY);
    ranked.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    let count = settings.num_completions_to_print.min(ranked.len());
    (0..count).flat_map(|nth| lines(ranked[nth * (ranked.len() - 1) / (count - 1).max(1)])).collect()
}

fn lines(sample: &Sample) -> [String; 2] {
    // Prompts often begin alike, and end with the question.
    let prompt = last_message(&sample.task.prompt).trim();
    let prompt = match prompt.char_indices().nth_back(PROMPT_CHARACTERS - 1) {
        Some((start, _)) if start > 0 => format!("...{}", &prompt[start..]),
        _ => prompt.to_owned(),
    };
    let reply = &sample.completion;
    let cut = if reply.chars().count() > REPLY_CHARACTERS { "..." } else { "" };
    let reward = sample.reward.map_or("-".into(), |reward| format!("{reward:.3}"));
    [format!("  prompt: {prompt}"), format!("  reply ({reward}): {reply:.REPLY_CHARACTERS$}{cut}")]
        .map(|line| printable(&line))
}
