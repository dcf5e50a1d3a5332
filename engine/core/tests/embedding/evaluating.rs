use std::path::Path;

use rollout_engine::{ConfigBuilder, Evaluation, Evaluator, TrainedTasks};
use tempfile::TempDir;

use crate::support::{TINY_MODEL, letters, refused, set, tiny, train};

fn evaluator(builder: ConfigBuilder) -> Evaluator {
    Evaluator::new(builder.build().unwrap())
}

fn rewards(evaluation: &Evaluation) -> [Option<f64>; 2] {
    [evaluation.sampled.reward, evaluation.greedy.as_ref().unwrap().reward]
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn it_repeats_the_evaluations_of_a_run() {
    let out = TempDir::new().unwrap();
    let builder = set(letters(tiny(out.path())), &[("learning_rate", "0.1")]);
    let summary = train(builder.clone()).0.unwrap();
    let before = rewards(&summary.eval.before.unwrap());
    let after = rewards(&summary.eval.after.unwrap());
    assert_ne!(before, after);

    // The adapter and the run folder each name their base.
    let other_model = set(builder.clone(), &[("model", "./missing")]);
    assert_eq!(rewards(&evaluator(other_model.clone()).adapter(out.path()).run().unwrap()), after);
    assert_eq!(rewards(&evaluator(other_model).model(text(out.path())).run().unwrap()), after);

    let with_adapter = set(builder, &[("adapter", text(out.path()))]);
    assert_eq!(rewards(&evaluator(with_adapter.clone()).run().unwrap()), after);
    assert_eq!(rewards(&evaluator(with_adapter).model(TINY_MODEL).run().unwrap()), before);
}

#[test]
fn an_adapter_gets_its_base_in_4_bits_again() {
    let out = TempDir::new().unwrap();
    let builder = set(letters(tiny(out.path())), &[("learning_rate", "0.1"), ("num_generations_eval", "8")]);
    let summary = train(set(builder.clone(), &[("load_in_4bit", "true")])).0.unwrap();
    let after = rewards(&summary.eval.after.unwrap());
    assert_eq!(rewards(&evaluator(builder.clone()).adapter(out.path()).run().unwrap()), after);
    assert_ne!(rewards(&evaluator(builder).adapter(out.path()).model(TINY_MODEL).run().unwrap()), after);
}

#[test]
fn a_run_that_was_trained_in_full_is_a_model_and_no_adapter() {
    let out = TempDir::new().unwrap();
    let builder = set(letters(tiny(out.path())), &[("use_peft", "false"), ("learning_rate", "0.01")]);
    let after = rewards(&train(builder.clone()).0.unwrap().eval.after.unwrap());
    assert_eq!(rewards(&evaluator(builder.clone()).model(text(out.path())).run().unwrap()), after);
    refused(evaluator(builder).adapter(out.path()).run(), "trained in full");
}

#[test]
fn tasks_that_were_trained_on_are_excluded_unless_asked_for() {
    let folder = TempDir::new().unwrap();
    let run = folder.path().join("run");
    train(letters(tiny(&run))).0.unwrap();
    let file = folder.path().join("all.jsonl");
    std::fs::write(&file, String::from_iter((0..20).map(|n| format!("{{\"prompt\": \"Say {n}:\"}}\n")))).unwrap();

    let builder = set(letters(tiny(&run)), &[("eval_data", text(&file)), ("eval_tasks", "100")]);
    let tasks = |trained_tasks| {
        evaluator(builder.clone()).adapter(&run).trained_tasks(trained_tasks).run().unwrap().sampled.tasks
    };
    assert_eq!(tasks(TrainedTasks::Exclude), 2);
    assert_eq!(tasks(TrainedTasks::Include), 20);
}
