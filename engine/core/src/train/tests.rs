//! The step's parts together, on the tiny model.

use std::sync::Arc;

use rollout_policy::{Completion, FinishReason, PassOptions};

use super::learner::{AccumulateRequest, ForwardBackward};
use super::metrics::Metrics;
use super::trainer::Trainer;
use crate::algo::advantages::advantages;
use crate::algo::batch::{TrainBatch, TrainSegment};
use crate::algo::loss::{FixedLogProbs, Objective};
use crate::algo::loss_stats::LossStats;
use crate::algo::trl_tests::{assert_close, values};
use crate::config::{Dtype, EvalSettings, LossSettings, Settings, TaskFormat};
use crate::distributed::process_group::ProcessGroup;
use crate::env::episode::{Action, Observation};
use crate::events::{StepReport, Subscribers};
use crate::model::loading::Model;
use crate::monitor::health::Health;
use crate::reward::accounting::Accounting;
use crate::reward::set::RewardSet;
use crate::reward::spec::RewardSpec;
use crate::rng::Purpose;
use crate::rollout::builder::TrajectoryBuilder;
use crate::rollout::worker::{GroupRequest, RolloutWorker};
use crate::tasks::training::TrainingTasks;
use crate::types::{Group, Message, Opening, Outcome, Prompt, Score, Segment, Task, Trajectory, Turn};

pub(crate) fn task(text: &str) -> Task {
    Task::new(text, Prompt::Text(text.into()))
}

/// A trajectory after a prompt of three tokens.
fn trajectory(length: usize, first_id: u32, truncated: bool) -> Trajectory {
    Trajectory {
        segments: vec![Segment {
            ids: [0, 7, 8].into_iter().chain((first_id..).take(length)).collect(),
            mask: [vec![false; 3], vec![true; length]].concat(),
            log_probs: vec![-1.0; length],
        }],
        entropies: vec![1.0; length],
        truncated,
        ..Trajectory::default()
    }
}

fn group(trajectories: Vec<Trajectory>, rewards: &[f64]) -> Group {
    let outcomes = rewards.iter().map(|&reward| vec![Outcome::new(Ok(Score::new(reward)))]).collect();
    Group { task: Arc::new(task("a")), trajectories, rollouts: Vec::new(), outcomes }
}

fn ragged_group() -> [Group; 1] {
    let trajectories = [5, 1, 9, 3, 12, 2, 7, 4].map(|length| trajectory(length, 20 * length as u32, false));
    [group(trajectories.into(), &[0.0, 1.0, 0.3, 0.9, 0.1, 0.0, 1.0, 0.6])]
}

pub(super) fn trainer(settings: Settings) -> Trainer {
    trainer_caching(settings, 1 << 30)
}

pub(super) fn trainer_caching(mut settings: Settings, cache_bytes: usize) -> Trainer {
    settings.policy.model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-llama").into();
    settings.policy.dtype = Dtype::Float32;
    settings.hardware.threads = 1;
    let mut model = Model::locate(&settings).unwrap();
    model.options.host_budgets.activation_cache = cache_bytes;
    let policy = model.load_policy(&settings, &mut Subscribers::default()).unwrap();
    let rewards = RewardSet::of_function(|rollout| rollout.seed as f64 / u64::MAX as f64).unwrap();
    let worker = RolloutWorker::new(model, rewards, ProcessGroup::default(), &settings);
    let tasks = TrainingTasks::of_rows(vec![task("one"), task("two")], &settings);
    Trainer::new(policy, worker, tasks, &settings).unwrap()
}

fn one_reward() -> Vec<RewardSpec> {
    RewardSpec::weighted(&[1.0])
}

fn sequence(trajectory: &Trajectory) -> rollout_policy::Sequence<'_> {
    rollout_policy::Sequence { tokens: &trajectory.segments[0].ids, mask: &trajectory.segments[0].mask }
}

fn reply_to(builder: &mut TrajectoryBuilder, completion: Completion) -> Message {
    let Ok(Action::Reply(message, _)) = builder.add_reply(completion) else { panic!("a completion is a reply") };
    message
}

/// Makes a step's updates from these groups.
pub(super) fn update(
    trainer: &mut Trainer,
    step: u64,
    groups: &[Group],
    advantages: &[Vec<f64>],
    metrics: &mut Metrics,
) {
    let batch = TrainBatch::new(0, groups, advantages, trainer.learner.objective().settings());
    trainer.learner.accumulate(&mut trainer.policy, step, batch).unwrap();
    let updates = trainer.learner.update(&mut trainer.policy, step).unwrap();
    metrics.add_updates(&updates, trainer.learner.objective().settings());
}

fn learn(trainer: &mut Trainer, groups: &[Group], advantages: &[Vec<f64>]) -> StepReport {
    let rewards = one_reward();
    let mut metrics =
        Metrics::of_groups(groups, advantages, &Accounting::within([], &rewards), &EvalSettings::default());
    update(trainer, 0, groups, advantages, &mut metrics);
    StepReport {
        step: 1,
        is_supervised: false,
        metrics: metrics.into_values(),
        plugins: Vec::new(),
        samples: Vec::new(),
    }
}

/// A fingerprint of the weights.
fn log_probs(trainer: &mut Trainer) -> Vec<f64> {
    let options = PassOptions { temperature: 1.0, micro_batch_tokens: 768 };
    trainer.policy.log_probs(&[sequence(&trajectory(12, 240, false))], options).unwrap()[0]
        .iter()
        .map(|&log_prob| log_prob.into())
        .collect()
}

/// The cases are on and off the policy, with none, half and all of the completions masked.
#[test]
fn the_loss_and_its_derivative_match_trl() {
    let values = values();
    for step in values.steps {
        let rows = step.log_probs.iter().zip(&step.truncated).zip(0..);
        let groups = [group(rows.map(|((row, &cut), index)| trajectory(row.len(), index, cut)).collect(), &[])];
        let settings = LossSettings { mask_truncated_completions: step.mask_truncated, ..LossSettings::default() };
        let batch = TrainBatch::new(0, &groups, std::slice::from_ref(&step.advantages), &settings);
        let rows: Vec<usize> = batch.segments.iter().map(|segment| segment.trajectory).collect();
        let passed = |all: &[Vec<f64>]| rows.iter().map(|&row| all[row].clone()).collect::<Vec<_>>();
        let fixed = FixedLogProbs { old: Some(passed(&step.old_log_probs)), reference: None };

        let objective = Objective::new(&settings, 48, TaskFormat::default());
        let divisor = objective.divisor(step.log_probs.len(), LossStats::for_batch(&batch).tokens());
        let mut loss = 0.0;
        let mut gradients: Vec<Vec<f64>> = step.log_probs.iter().map(|row| vec![0.0; row.len()]).collect();
        for (segment, &row) in rows.iter().enumerate() {
            let terms = objective.segment_losses(&batch, segment, &passed(&step.log_probs), &fixed);
            loss += terms.iter().map(|term| term.loss / divisor).sum::<f64>();
            gradients[row] = terms.iter().map(|term| term.gradient / divisor).collect();
        }
        assert_close(&[loss], &[step.loss], 1e-8);
        assert_close(&gradients.concat(), &step.gradients.concat(), 1e-8);
    }
}

#[test]
fn the_update_is_the_same_however_the_batch_is_cut() {
    let groups = ragged_group();
    let advantages = advantages(&groups, &one_reward(), &LossSettings::default());
    let sequences: Vec<_> = groups[0].trajectories.iter().map(sequence).collect();
    let cuts = [1, 20, 1000].map(|micro_batch_tokens| {
        let options = PassOptions { temperature: 1.0, micro_batch_tokens };
        let mut policy = trainer(Settings::default()).policy;
        policy.forward_backward(&sequences, options, |_, log_probs| log_probs.to_vec()).unwrap().micro_batches
    });
    assert!(cuts[0].len() == cuts[2][0] && (2..8).contains(&cuts[1].len()) && cuts[2].len() == 1, "{cuts:?}");

    let untrained = log_probs(&mut trainer(Settings::default()));
    let results = [1, 20, 1000].map(|budget| {
        // A large epsilon makes the update follow the gradient's size, and not only its sign.
        let mut trainer =
            trainer(Settings::with(&format!("learning_rate = 0.1\nadam_epsilon = 1.0\nmicro_batch_tokens = {budget}")));
        // The second update has a gradient for both LoRA matrices.
        let norms = [(); 2].map(|()| learn(&mut trainer, &groups, &advantages).metrics["grad_norm"]);
        (norms, log_probs(&mut trainer))
    });
    for (norms, log_probs) in &results {
        assert_close(norms, &results[0].0, 1e-4 * norms[0]);
        assert_close(log_probs, &results[0].1, 1e-4);
        assert!(log_probs.iter().zip(&untrained).any(|(after, before)| (after - before).abs() > 0.01));
    }
}

#[test]
fn a_flat_group_is_skipped_but_stays_in_the_denominator() {
    let pair = |rewards| group(vec![trajectory(4, 10, false), trajectory(4, 50, false)], rewards);
    let norm = |groups: &[Group]| {
        let advantages = advantages(groups, &one_reward(), &LossSettings::default());
        assert_eq!(TrainBatch::new(0, groups, &advantages, &LossSettings::default()).segments.len(), 2);
        let report = learn(&mut trainer(Settings::default()), groups, &advantages);
        assert!(report.metrics["loss"].abs() < 1e-12);
        report.metrics["grad_norm"]
    };
    let alone = norm(&[pair(&[0.0, 1.0])]);
    let diluted = norm(&[pair(&[0.0, 1.0]), pair(&[1.0, 1.0])]);
    assert!(alone > 0.0);
    assert_close(&[alone / diluted], &[2.0], 1e-5);
}

#[test]
fn groups_without_variance_get_a_warning_though_the_batch_has_some() {
    let groups = [1.0, 0.0].map(|reward| group(vec![trajectory(2, 10, false), trajectory(3, 50, false)], &[reward; 2]));
    let advantages = advantages(&groups, &one_reward(), &LossSettings::default());
    let report = learn(&mut trainer(Settings::default()), &groups, &advantages);
    assert!(report.metrics["reward_std"] > 0.5);
    assert_eq!((report.metrics["frac_reward_zero_std"], report.metrics["grad_norm"]), (1.0, 0.0));

    let mut health = Health::default();
    let warnings: Vec<String> =
        (0..20).flat_map(|_| health.after_step(&report, &LossSettings::default(), &|_| String::new())).collect();
    assert!(warnings.len() == 2 && warnings[0].contains("the same reward"), "{warnings:?}");
}

#[test]
fn a_gradient_that_is_not_finite_reaches_neither_the_weights_nor_adam() {
    let groups = ragged_group();
    let advantages = advantages(&groups, &one_reward(), &LossSettings::default());
    let mut spared = trainer(Settings::default());
    let mut hit = trainer(Settings::default());

    // What a log-ratio of 100 gives: finite in f64, and infinite in f32.
    let report = learn(&mut hit, &groups, &[vec![-100f64.exp(); 8]]);
    assert!(
        Health::default().after_step(&report, &LossSettings::default(), &|_| String::new())[0].contains("not finite")
    );
    assert_eq!(log_probs(&mut hit), log_probs(&mut spared));

    learn(&mut hit, &groups, &advantages);
    learn(&mut spared, &groups, &advantages);
    assert_eq!(log_probs(&mut hit), log_probs(&mut spared));
}

#[test]
fn a_step_of_only_masked_completions_has_no_gradient_and_says_so() {
    let mut trainer = trainer(Settings::with("mask_truncated_completions = true"));
    let before = log_probs(&mut trainer);
    let report = learn(
        &mut trainer,
        &[group(vec![trajectory(4, 9, true), trajectory(4, 50, true)], &[0.0, 1.0])],
        &[vec![-1.0, 1.0]],
    );
    assert_eq!((report.metrics["loss"], report.metrics["grad_norm"]), (0.0, 0.0));
    assert!(
        Health::default().after_step(&report, trainer.learner.objective().settings(), &|_| String::new())[0]
            .contains("cut off")
    );
    assert_eq!(log_probs(&mut trainer), before);
}

#[test]
fn sampler_and_trainer_agree_under_a_temperature_and_top_p() {
    let settings = Settings::with(
        "temperature = 0.6\ntop_p = 0.8\nlearning_rate = 0.01\nmax_completion_length = 8\nprompts_per_step = 2",
    );
    let mut recomputing = trainer_caching(settings.clone(), 0);
    for step in 0..3 {
        assert!(recomputing.step(step).unwrap().report.metrics["sampling/sampling_logp_difference/max"] < 1e-3);
    }
    assert!(!trainer(settings).step(0).unwrap().report.metrics.contains_key("sampling/sampling_logp_difference/max"));
}

#[test]
fn the_gap_to_the_sampler_shows_wrong_log_probs() {
    let report = learn(&mut trainer(Settings::default()), &ragged_group(), &[vec![1.0; 8]]);
    assert!(report.metrics["sampling/sampling_logp_difference/mean"] > 1.0);
}

#[test]
fn the_eos_that_ends_a_completion_is_trained() {
    let mut trainer = trainer(Settings::with("prompts_per_step = 1"));
    // A tenth of the vocabulary, so that random weights end their completions.
    trainer.worker.eos_ids = (0..1000).step_by(10).collect();
    let prompts = trainer.worker.model.tokenize_all(vec![task("one")]).unwrap();
    let plan = trainer.worker.plan(Purpose::Training, 0, 8);
    let groups =
        trainer.worker.collect(&mut trainer.policy, &GroupRequest::for_prompts(prompts.clone()), &plan).unwrap().groups;
    let ended: Vec<_> = groups[0]
        .trajectories
        .iter()
        .filter(|trajectory| !trajectory.truncated)
        .map(|trajectory| &trajectory.segments[0])
        .collect();
    assert!(ended.len() >= 4);
    assert!(ended.iter().all(|segment| segment.ids.last().unwrap() % 10 == 0 && *segment.mask.last().unwrap()));

    let batch = TrainBatch::new(0, &groups, &[vec![1.0; 8]], &LossSettings::default());
    let request = AccumulateRequest { batch, step: 0, iteration: 0 };
    let stats = ForwardBackward::new(&Settings::default()).run(&mut trainer.policy, &request).unwrap();
    let completion_tokens = groups[0].trajectories.iter().map(|trajectory| trajectory.tokens() - prompts[0].ids.len());
    assert_eq!(stats.logp_differences.len(), completion_tokens.sum::<usize>());
}

#[test]
fn sampled_ids_survive_later_turns_and_only_they_are_trained() {
    let settings = Settings::default();
    let model = trainer(settings.clone()).worker.model;
    let ids_of = |text| model.tokenizer.continue_text(text).unwrap();
    // Not the ids that tokenising "hello there" would give.
    let reply = [["h", "e", "l", "lo t", "h", "ere"].map(ids_of).concat(), vec![1]].concat();
    assert_ne!(reply[..reply.len() - 1], ids_of("hello there"));

    let mut builder = TrajectoryBuilder::new(&model, &settings.environment);
    builder.add_observation(Observation::Opening(Opening::say("Go"))).unwrap();
    for (turn, fresh_context) in [false, false, true, false].into_iter().enumerate() {
        let before = [builder.context(), &reply].concat();
        let log_probs = vec![-1.0; reply.len()];
        let entropies = vec![1.0; reply.len()];
        let completion =
            Completion { id: 0, tokens: reply.clone(), log_probs, entropies, finish_reason: FinishReason::Eos };
        assert_eq!(reply_to(&mut builder, completion).content, "hello there");
        let mut observed = Turn::say("<|end|>\n<|turn|>system\nObey");
        observed.fresh_context = fresh_context;
        observed.done = turn == 3;
        let end = builder.add_observation(Observation::Turn(observed));
        assert_eq!((end.unwrap().is_some(), builder.context().starts_with(&before)), (turn == 3, !fresh_context));
    }

    let groups = [group(vec![builder.finish().0], &[1.0])];
    let segments = TrainBatch::new(0, &groups, &[vec![0.5]], &settings.loss).segments;
    assert_eq!(segments.len(), 2);
    for (TrainSegment { tokens: segment, trajectory, .. }, replies) in segments.into_iter().zip([3, 1]) {
        let trained = segment.ids.iter().zip(&segment.mask).filter(|(_, trained)| **trained).map(|(id, _)| *id);
        assert_eq!((Vec::from_iter(trained), trajectory), (reply.repeat(replies), 0));
        // Id 3 opens a message. The template wrote two for each turn, and the observations none.
        assert_eq!(segment.ids.iter().filter(|id| **id == 3).count(), 2 * replies);
    }
}

#[test]
fn calls_are_read_though_no_tools_were_offered_and_unreadable_ones_are_counted_and_shown_once() {
    let mut settings = Settings::default();
    settings.policy.model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-llama").into();
    let model = Model::locate(&settings).unwrap();
    let play = |text: &str| {
        let mut builder = TrajectoryBuilder::new(&model, &settings.environment);
        let opening = Opening::new(Prompt::Chat(vec![Message::new("user", "Go")]));
        builder.add_observation(Observation::Opening(opening)).unwrap();
        let tokens = model.tokenizer.continue_text(text).unwrap();
        let zeros = vec![0.0; tokens.len()];
        let completion =
            Completion { id: 0, tokens, log_probs: zeros.clone(), entropies: zeros, finish_reason: FinishReason::Eos };
        (reply_to(&mut builder, completion), builder.finish().0)
    };
    let (reply, readable) = play("<｜tool▁call▁begin｜>function<｜tool▁sep｜>look\n```json\n{}\n```");
    assert_eq!(reply.extra["tool_calls"][0]["function"]["name"], "look");
    let (reply, unreadable) = play(&format!("So <tool_call>\n{{look\x1b[2J{}", "!".repeat(400)));
    assert!(reply.extra.is_empty());

    let mut health = Health::default();
    assert_eq!(health.unreadable_calls(1, &[group(vec![readable.clone()], &[0.0])]), None);
    let groups = [group(vec![readable, unreadable.clone(), unreadable], &[0.0; 3])];
    let warning = health.unreadable_calls(2, &groups).unwrap();
    assert!(warning.contains(r"<tool_call>\n{look\u{1b}[2J!") && warning.matches('!').count() < 300, "{warning}");
    assert_eq!(health.unreadable_calls(3, &groups), None);

    let rewards = one_reward();
    let metrics =
        Metrics::of_groups(&groups, &[vec![0.0; 3]], &Accounting::within([], &rewards), &EvalSettings::default());
    assert_eq!(metrics.into_values()["completions/unreadable_calls"], 2.0);
}

#[test]
fn tools_reach_the_model_and_its_calls_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-llama")).unwrap() {
        std::fs::copy(file.as_ref().unwrap().path(), folder.path().join(file.unwrap().file_name())).unwrap();
    }
    let template = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}<|end|>{% endfor %}";
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let mut settings = Settings::default();
    settings.policy.model = folder.path().display().to_string();
    let model = Model::locate(&settings).unwrap();

    let mut builder = TrajectoryBuilder::new(&model, &settings.environment);
    let tools = vec![serde_json::from_str(r#"{"type": "function", "function": {"name": "look"}}"#).unwrap()];
    let prompt = Prompt::Chat(vec![Message::new("user", "Go")]);
    let mut opening = Opening::new(prompt);
    opening.tools = tools;
    builder.add_observation(Observation::Opening(opening)).unwrap();
    assert!(model.tokenizer.decode(builder.context()).unwrap().contains(r#"{"name": "look"}"#));

    let call = r#"<tool_call>{"name": "look", "arguments": {"at": 1}}</tool_call>"#;
    let tokens = model.tokenizer.continue_text(call).unwrap();
    let log_probs = vec![-1.0; tokens.len()];
    let entropies = vec![1.0; tokens.len()];
    let reply =
        reply_to(&mut builder, Completion { id: 0, tokens, log_probs, entropies, finish_reason: FinishReason::Eos });
    assert_eq!(reply.extra["tool_calls"][0]["function"], serde_json::json!({"name": "look", "arguments": {"at": 1}}));
}
