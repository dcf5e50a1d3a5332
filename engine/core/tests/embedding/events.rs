//! What events say, and that it is so.

use std::sync::mpsc::channel;

use rollout_engine::{Evaluator, Event, RunStatus, Training};

use crate::support::{letters, set, tiny};

#[test]
fn checkpoints_and_the_report_are_whole_when_their_events_come() {
    let out = tempfile::tempdir().unwrap();
    let folder = out.path().to_owned();
    let config = set(letters(tiny(out.path())), &[("save_steps", "1")]).build().unwrap();
    let (sender, seen) = channel();
    let training = Training::new(config).subscribe(move |event| match event {
        Event::CheckpointSaved { step, path, .. } => {
            sender.send((format!("step {step}"), path.join("state.json").is_file())).unwrap()
        }
        Event::Ended { status, .. } => {
            let is_whole = ["reward.png", "adapter/adapter_config.json"].iter().all(|name| folder.join(name).is_file());
            sender.send(("end".to_owned(), is_whole && *status == RunStatus::Finished)).unwrap()
        }
        _ => {}
    });
    training.run().unwrap();
    assert_eq!(Vec::from_iter(seen.try_iter()), ["step 1", "step 2", "end"].map(|what| (what.to_owned(), true)));
}

#[test]
fn an_evaluation_says_how_many_trained_tasks_it_left_out() {
    let out = tempfile::tempdir().unwrap();
    Training::new(letters(tiny(out.path())).build().unwrap()).run().unwrap();
    let config = set(letters(tiny(out.path())), &[("eval_share", "0.5")]).build().unwrap();
    let (sender, notes) = channel();
    let evaluator = Evaluator::new(config).adapter(out.path()).subscribe(move |event| {
        if let Event::Note(note) = event {
            sender.send((*note).to_owned()).unwrap();
        }
    });
    assert_eq!(evaluator.run().unwrap().sampled.tasks, 2);
    assert!(notes.try_iter().any(|note| note.contains("18 that the model was given to train on are left out")));
}
