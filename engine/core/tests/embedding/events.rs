//! What is on the disk when an event says so.

use std::sync::mpsc::channel;

use rollout_engine::{Event, RunStatus, Training};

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
