use rollout_plugin::{Prompt, Split};

use super::*;
use crate::tasks::Wording;

/// The expert gets the prompt, and no column.
fn demonstration(prompt: impl Into<Prompt>) -> Option<String> {
    Fold::default().demonstrate(&Task::new("", prompt), &[], 0).unwrap().map(|reply| reply.content)
}

#[test]
fn the_expert_completes_every_task_in_either_wording() {
    for level in 1..=3 {
        for fold in [Wording::Verbal, Wording::Coordinates].map(|prompts| Fold { level, prompts }) {
            for split in [Split::Train, Split::Eval] {
                for task in (0..fold.task_count(split).unwrap()).map(|index| fold.task(split, index).unwrap()) {
                    let reply = demonstration(task.prompt.clone()).unwrap();
                    assert_eq!(scored(&task, &reply).value, Some(1.0), "{}: {reply}", task.id);
                }
            }
        }
    }
}

#[test]
fn a_demonstration_has_the_form_that_the_prompt_shows() {
    let request = "- a valley fold running horizontally, 1/3 of the way from the bottom edge\n\
        - a mountain fold from (0, 0.5) to (1, 0.5)";
    let reply = concat!(
        "It runs horizontally, so y = 1/3 = 0.333.\n",
        r#"<folds>[{"from": [0, 0.333], "to": [1, 0.333], "assignment": "V"}, "#,
        r#"{"from": [0, 0.5], "to": [1, 0.5], "assignment": "M"}]</folds>"#,
    );
    assert_eq!(demonstration(request).as_deref(), Some(reply));
}

#[test]
fn the_expert_has_no_reply_to_what_it_cannot_read() {
    for request in [
        "",
        "Fold a crane.",
        "- a valley fold from (0, 0) to (1, 1)\n- a squash fold from (0, 1) to (1, 0)",
        "- a valley fold from (0, 0) to (2, NaN)",
        "- a valley fold running vertically, 1/0 of the way from the left edge",
        "- a valley fold running vertically, 0.5 from the left edge, only between the top edge and the first fold",
        "- a fold from (0, 0) to (1, 1), of the kind that lets the sheet fold flat",
    ] {
        assert_eq!(demonstration(request), None, "{request}");
    }
}
