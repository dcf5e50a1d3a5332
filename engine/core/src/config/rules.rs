//! The valid range of each setting.

use super::sections::openenv;
use super::sections::policy::{ALL_LINEAR, PROJECTIONS};
use super::settings::Settings;

impl Settings {
    /// The first rule that a value breaks. No rule ties two settings, so each is checked where it is given.
    pub(super) fn broken_rule(&self) -> Option<String> {
        let count = |n: usize, least: usize, most: usize| {
            (!(least..=most).contains(&n)).then(|| format!("it must be from {least} to {most}"))
        };
        let rule = |holds: bool, text: &str| (!holds).then(|| text.to_owned());
        let finite = |x: f64| rule(!x.is_infinite(), "it must be a finite number");
        let positive = |x: f64| rule(x > 0.0, "it must be above 0").or_else(|| finite(x));
        let not_negative = |x: f64| rule(x >= 0.0, "it must be 0 or more").or_else(|| finite(x));
        let below_one = |x: f64| rule((0.0..1.0).contains(&x), "it must be at least 0 and below 1");
        let share = |x: f64| rule(x > 0.0 && x <= 1.0, "it must be above 0 and at most 1");
        let min_p = |x: f64| rule((0.0..=1.0).contains(&x), "it must be from 0 to 1");
        let targets = &self.policy.lora_target_modules;
        let known_targets = *targets == [ALL_LINEAR]
            || !targets.is_empty() && targets.iter().all(|name| PROJECTIONS.contains(&name.as_str()));
        let is_choice = |value: &serde_json::Value| {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            !values.is_empty() && values.iter().all(|value| crate::types::as_text(value).is_some())
        };
        let rules = [
            rule(!self.policy.model.is_empty(), "it must be a name on the Hugging Face hub, or a folder"),
            count(self.policy.lora_r, 1, 1024),
            positive(self.policy.lora_alpha),
            below_one(self.policy.lora_dropout),
            rule(known_targets, &format!("it must be \"all-linear\", or list some of {}", PROJECTIONS.join(", "))),
            rule(!self.dataset.prompt_column.is_empty(), "it must name a column"),
            self.dataset.max_prompt_length.and_then(|length| count(length, 1, 1 << 24)),
            rule(
                self.eval.eval_filter.values().all(is_choice),
                "each column takes a string, number or boolean, or a list of them",
            ),
            count(self.environment.max_turns, 1, 65_536),
            count(self.environment.max_episode_tokens, 2, 1 << 24),
            count(self.training.prompts_per_step, 1, 65_536),
            count(self.training.num_generations, 2, 4096),
            count(self.sampling.max_completion_length, 1, 1 << 20),
            rule(
                self.sampling.temperature >= 1e-3,
                "training has to sample, so it must be 0.001 or more; see `eval_greedy`",
            ),
            positive(self.sampling.temperature),
            share(self.sampling.top_p),
            min_p(self.sampling.min_p),
            rule(self.sampling.stop_strings.iter().all(|text| !text.is_empty()), "a stop string cannot be empty"),
            self.training.num_train_epochs.and_then(positive),
            not_negative(self.loss.epsilon),
            self.loss.epsilon_high.and_then(not_negative),
            self.loss.delta.and_then(positive),
            not_negative(self.loss.beta),
            count(self.training.num_iterations, 1, 1024),
            count(self.training.max_resamples, 0, 1024),
            not_negative(self.optimizer.learning_rate),
            not_negative(self.optimizer.warmup_steps),
            below_one(self.optimizer.adam_beta1),
            below_one(self.optimizer.adam_beta2),
            positive(self.optimizer.adam_epsilon),
            not_negative(self.optimizer.weight_decay),
            not_negative(self.optimizer.max_grad_norm),
            count(self.eval.eval_tasks, 0, 1_000_000),
            below_one(self.eval.eval_share),
            count(self.eval.num_generations_eval, 1, 4096),
            self.eval.eval_temperature.and_then(not_negative),
            self.eval.eval_top_p.and_then(share),
            self.eval.eval_min_p.and_then(min_p),
            rule(
                self.eval.eval_pass_metric.as_ref().is_none_or(|name| name.contains('/')),
                "write it as PLUGIN/METRIC",
            ),
            rule(self.eval.eval_pass_threshold.is_none_or(f64::is_finite), "it must be a finite number"),
            rule(self.output.log_completions_steps > 0, "it must be 1 or more"),
            count(self.output.num_completions_to_print, 0, 4096),
            rule(!self.output.output_dir.as_os_str().is_empty(), "it must name a folder"),
            rule(self.output.save_total_limit > 0, "it must be 1 or more"),
            share(self.hardware.gpu_memory_utilization),
            count(self.hardware.threads, 0, 1024),
            rule(self.hardware.micro_batch_tokens != Some(0), "it must be 1 or more"),
            count(self.hardware.max_concurrent_sequences, 0, 65_536),
            self.sft.as_ref().and_then(|sft| {
                let rules = [
                    rule(!sft.completion_column.is_empty(), "it must name a column"),
                    sft.max_length.and_then(|length| count(length, 2, 1 << 24)),
                    rule(sft.steps.is_none_or(|steps| steps <= u32::MAX.into()), "it must be below 2^32"),
                    sft.num_train_epochs.and_then(positive),
                    count(sft.batch_size, 1, 65_536),
                    sft.learning_rate.and_then(not_negative),
                    rule(sft.min_reward.is_none_or(f64::is_finite), "it must be a finite number"),
                    sft.eval_examples.and_then(|examples| count(examples, 0, 1_000_000)),
                ];
                rules.into_iter().flatten().next()
            }),
            self.models.broken_rule(),
            self.environment.env.as_deref().and_then(openenv::broken_address_rule),
            self.openenv.broken_rule(),
            broken_reporting_rule(self),
        ];
        rules.into_iter().flatten().next()
    }
}

/// Of trackers and uploads.
fn broken_reporting_rule(settings: &Settings) -> Option<String> {
    // These names go into addresses and paths as they are.
    let is_name = |name: &str| {
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        is_plain && name.chars().any(|letter| letter != '.')
    };
    let is_repository = |id: &str| id.split('/').count() <= 2 && id.split('/').all(is_name);
    let rules = [
        (is_name(&settings.tracking.project), "it must be made of letters, digits, `-`, `_` and `.`"),
        (settings.tracking.run_name.as_deref().is_none_or(|name| !name.trim().is_empty()), "it cannot be empty"),
        (settings.tracking.wandb_entity.as_deref().is_none_or(is_name), "it must be the name of a user or a team"),
        (settings.hub.hub_model_id.as_deref().is_none_or(is_repository), "it must be \"OWNER/NAME\" or \"NAME\""),
        (
            settings.hub.hub_subfolder.as_deref().is_none_or(|path| path.trim_end_matches('/').split('/').all(is_name)),
            "it must be a path inside the repository such as \"runs/first\", of letters, digits, `-`, `_` and `.`",
        ),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
}
