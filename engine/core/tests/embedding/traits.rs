//! Rewards and environments that are the program's own types.

use std::sync::{Arc, Mutex};

use rollout_engine::{
    Config, Ending, Environment, Failure, FailureKind, FileScores, GroupwiseReward, Message, Opening, Prompt, Reward,
    Rollout, RolloutSampler, RolloutScorer, Score, StopReason, Task, Turn,
};

use crate::support::{letter_share, letters, refused, set, task, tiny, train, without_tasks};

/// Pays each reply its share of small letters, and ends after two.
#[derive(Default)]
struct Letters {
    seed: u64,
    replies: usize,
}

fn letters_env(seed: u64) -> Letters {
    Letters { seed, replies: 0 }
}

impl Environment for Letters {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        Ok(Opening::say(format!("{} {}", task.id, self.seed % 100)))
    }

    fn step(&mut self, reply: &Message, _: StopReason) -> Result<Turn, Failure> {
        self.replies += 1;
        let turn = if self.replies == 2 { Turn::end() } else { Turn::say("More.") };
        Ok(turn.with_reward(letter_share(&reply.content)))
    }

    fn finish(&mut self, _: StopReason) -> Result<Ending, Failure> {
        Ok(Ending::new(10.0).with_state("seed", self.seed.to_string()).with_metric("replies", self.replies as f64))
    }
}

#[test]
fn an_environment_alone_is_enough_to_learn_from() {
    let out = tempfile::tempdir().unwrap();
    let builder = without_tasks(out.path()).add_environment("letters", letters_env);
    let settings = [("max_steps", "30"), ("learning_rate", "0.02"), ("eval_tasks", "32"), ("num_generations", "8")];
    let (summary, heard) = train(set(builder, &settings));
    let eval = summary.unwrap().eval;
    let [before, after] = [eval.before, eval.after].map(|it| it.unwrap().sampled.reward_interval.unwrap());
    assert!(after[0] > before[1], "{before:?} {after:?}");

    for sample in &heard.steps[0] {
        let replies = sample.messages.iter().filter(|message| message.role == "assistant");
        let paid: f64 = replies.map(|reply| letter_share(&reply.content)).sum();
        assert_eq!((sample.messages.len(), sample.reward), (3, Some(paid + 10.0)));
    }
    let seeds = Vec::from_iter(heard.steps[0].iter().map(|sample| &sample.state["seed"]));
    assert!(seeds[..8].iter().all(|seed| *seed == seeds[0]) && seeds[8] != seeds[0], "{seeds:?}");
}

#[test]
fn an_environment_gets_the_programs_tasks_its_settings_and_other_rewards_beside_it() {
    let out = tempfile::tempdir().unwrap();
    let builder = tiny(out.path())
        .add_environment("game", letters_env)
        .reward("sees", |_, rollout| Ok(f64::from(rollout.state.contains_key("seed"))));
    let (summary, heard) = train(set(builder, &[("plugins.game.weight", "0")]));
    assert!(summary.unwrap().is_finished());
    assert!(
        !heard.warnings.iter().any(|warning| warning.contains("unused") || warning.contains("`env`")),
        "{:?}",
        heard.warnings
    );
    let sample = &heard.steps[0][0];
    assert_eq!(Vec::from_iter(sample.outcomes.iter().map(|(name, _)| name)), ["sees", "game"]);
    assert_eq!(sample.reward, Some(1.0));
    assert!(serde_json::json!(sample.task.prompt)[0]["content"].as_str().unwrap().starts_with(&sample.task.id));
}

#[test]
fn episodes_that_open_alike_are_scored_with_one_copy_of_their_task() {
    let out = tempfile::tempdir().unwrap();
    let addresses = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&addresses);
    let builder = tiny(out.path()).add_environment("letters", letters_env).reward("address", move |task, _| {
        seen.lock().unwrap().push(std::ptr::from_ref(task).addr());
        Ok(f64::from(matches!(task.prompt, Prompt::Chat(_)) && task.data.contains_key("answer")))
    });
    let (summary, heard) = train(set(builder, &[("max_steps", "1"), ("prompts_per_step", "1"), ("eval_tasks", "0")]));
    summary.unwrap();
    let addresses = addresses.lock().unwrap();
    assert_eq!(*addresses, [addresses[0]; 4]);
    for sample in &heard.steps[0] {
        assert_eq!(sample.outcomes[0].1.value(), Some(1.0));
        assert!(Arc::ptr_eq(&sample.task, &heard.steps[0][0].task));
    }
}

#[test]
fn a_run_resumes_only_with_the_environment_that_it_played() {
    let out = tempfile::tempdir().unwrap();
    let with_env = || letters(tiny(out.path())).add_environment("game", letters_env);
    train(with_env()).0.unwrap();
    refused(train(set(letters(tiny(out.path())), &[("max_steps", "3")])).0, "`env` was");
    assert_eq!(train(set(with_env(), &[("max_steps", "3")])).0.unwrap().steps, 3);

    let reweighted = |steps| set(with_env(), &[("max_steps", steps), ("plugins.game.weight", "2")]);
    refused(train(reweighted("3")).0, "`plugins.game.weight` was");
    assert!(train(reweighted("4")).0.unwrap().eval.before_original.is_some());
}

struct Faulty(String);

impl Environment for Faulty {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        self.0.clone_from(&task.id);
        if task.id == "t0" { Err(Failure::new(FailureKind::Task, "no such level")) } else { Ok(Opening::say("Go.")) }
    }

    fn step(&mut self, _: &Message, _: StopReason) -> Result<Turn, Failure> {
        match self.0.as_str() {
            "t1" => panic!("lost"),
            "t2" => Ok(Turn::end().with_reward(f64::NAN)),
            "t3" => Ok(Turn::end().with_metric("speed", f64::INFINITY)),
            "t4" => Ok(Turn::end().with_reward("x".parse().map_err(Failure::other)?)),
            _ => Ok(Turn::end().with_reward(1.0)),
        }
    }
}

#[test]
fn an_environments_faults_cost_only_their_episodes() {
    use FailureKind::{Invalid, Plugin, Task, Trap};
    let out = tempfile::tempdir().unwrap();
    let kinds = |builder: rollout_engine::ConfigBuilder| {
        let samples =
            RolloutSampler::load(builder.build().unwrap()).unwrap().sample(&Vec::from_iter((0..6).map(task)), 1);
        Vec::from_iter(samples.unwrap().iter().map(|sample| sample.outcomes[0].1.failure().map(|it| it.kind)))
    };
    let found = kinds(without_tasks(out.path()).add_environment("faulty", |_| Faulty(String::new())));
    assert_eq!(found, [Some(Task), Some(Trap), Some(Invalid), Some(Invalid), Some(Plugin), None]);
    let found = kinds(without_tasks(out.path()).add_environment("faulty", |_| -> Faulty { panic!("no start") }));
    assert_eq!(found, [Some(Trap); 6]);
}

#[test]
fn env_picks_among_several_environments_and_names_are_checked() {
    let two = || Config::builder().add_environment("a", letters_env).add_environment("b", letters_env);
    refused(two().build(), "several environments");
    refused(RolloutSampler::load(set(two(), &[("env", "c")]).build().unwrap()), "the environments are: a, b");
    assert!(set(two(), &[("env", "b")]).build().is_ok());
    assert!(set(two(), &[("plugins.a.enabled", "false")]).build().is_ok());
    refused(Config::builder().add_environment("http://x", letters_env).build(), "cannot name an environment");
    refused(letters(Config::builder()).add_environment("letters", letters_env).build(), "named `letters`");
}

struct Length;

impl Reward for Length {
    fn score(&self, _: &Task, rollout: &Rollout) -> Result<Score, Failure> {
        Ok(Score::new(rollout.text().len() as f64))
    }
}

/// Pays the longest replies of a group, and notes the size of each call.
#[derive(Default)]
struct Longest(Arc<Mutex<Vec<usize>>>);

impl GroupwiseReward for Longest {
    fn score_group(&self, _: &Task, rollouts: &[Rollout]) -> Result<Vec<Score>, Failure> {
        self.0.lock().unwrap().push(rollouts.len());
        assert!(rollouts.iter().all(|rollout| rollout.text() != "panic"));
        let longest = rollouts.iter().map(|rollout| rollout.text().len()).max();
        let scored = rollouts.iter().filter(|rollout| rollout.text() != "skip");
        Ok(scored.map(|rollout| Score::new(f64::from(Some(rollout.text().len()) == longest))).collect())
    }
}

#[test]
fn a_groupwise_reward_compares_and_a_bad_reply_costs_only_its_own_score() {
    let config = Config::builder().add_groupwise_reward("longest", Longest::default()).add_reward("length", Length);
    let scorer = RolloutScorer::load(&config.build().unwrap()).unwrap();
    let score = |replies: &[&str]| {
        let scored = scorer.score(&task(0), &Vec::from_iter(replies.iter().copied().map(Rollout::reply)));
        Vec::from_iter(scored.iter().map(|it| it.reward.ok_or_else(|| it.outcomes[0].1.failure().unwrap().kind)))
    };
    assert_eq!(score(&["a", "abc", "ab"]), [Ok(1.0), Ok(4.0), Ok(2.0)]);
    assert_eq!(score(&["a", "panic", "ab"]), [Ok(1.0), Err(FailureKind::Trap), Ok(3.0)]);
    assert_eq!(score(&["a", "skip", "ab"]), [Ok(1.0), Err(FailureKind::Invalid), Ok(3.0)]);
}

#[test]
fn a_groupwise_reward_gets_whole_groups_in_steps_and_in_evaluations() {
    let out = tempfile::tempdir().unwrap();
    let reward = Longest::default();
    let sizes = Arc::clone(&reward.0);
    train(tiny(out.path()).add_groupwise_reward("longest", reward)).0.unwrap();
    // Two steps of two groups, and two evaluations of two tasks, sampled and greedy.
    assert_eq!(*sizes.lock().unwrap(), [4; 12]);
}

#[test]
fn a_groupwise_reward_gets_the_rows_of_one_task_together_from_a_file() {
    let file = tempfile::NamedTempFile::with_suffix(".jsonl").unwrap();
    let row = |prompt, completion| serde_json::json!({"prompt": prompt, "completion": completion}).to_string() + "\n";
    std::fs::write(&file, [row("a", "x"), row("a", "xx"), row("b", "x")].concat()).unwrap();
    let config = Config::builder().add_groupwise_reward("longest", Longest::default()).build().unwrap();
    let rewards = Vec::from_iter(FileScores::open(file.path(), &config).unwrap().map(|row| row.reward));
    assert_eq!(rewards, [Some(0.0), Some(1.0), Some(1.0)]);
}
