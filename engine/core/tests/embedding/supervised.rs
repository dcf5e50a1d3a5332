//! Supervised steps, as an app sees them.

use std::sync::mpsc::channel;

use rollout_engine::{Event, Training};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{letters, tiny};

#[test]
fn an_app_steps_through_both_phases_and_may_stop_between_them() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("examples.jsonl");
    let rows = (0..20).map(|n| format!("{}\n", json!({"prompt": format!("Tell {n}:"), "completion": " abc"})));
    std::fs::write(&data, String::from_iter(rows)).unwrap();
    let training = |out: &str| {
        let builder = letters(tiny(&folder.path().join(out))).with(|settings| {
            settings.sft().data(Some(data.clone())).steps(Some(3));
        });
        Training::new(builder.unwrap().build().unwrap())
    };

    let (sender, losses) = channel();
    let whole = training("whole").subscribe(move |event| {
        if let Event::LossEvaluated(measured) = event {
            sender.send(measured.step).unwrap();
        }
    });
    let mut run = whole.start().unwrap();
    let steps = std::iter::from_fn(|| run.step().unwrap()).map(|report| (report.is_supervised, report.samples().len()));
    assert_eq!(Vec::from_iter(steps), [(true, 0), (true, 0), (true, 0), (false, 8), (false, 8)]);
    let whole = run.finish().unwrap();
    assert_eq!(Vec::from_iter(losses.try_iter()), [0, 3]);

    // The stop comes before the warm start is evaluated.
    let first = training("stopped");
    let stopper = first.stopper();
    let first = first.subscribe(move |event| {
        if matches!(event, Event::Stepped(report) if report.step == 3) {
            stopper.stop();
        }
    });
    assert!(first.run().unwrap().eval.after_sft.is_none());
    let resumed = training("stopped").run().unwrap();
    assert!(whole.eval.after_sft.is_some() && whole.eval.grpo_gain.is_some());
    assert_eq!(json!([resumed.sft, resumed.eval]), json!([whole.sft, whole.eval]));
}
