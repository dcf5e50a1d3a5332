use std::collections::BTreeSet;

use rollout_plugin::{FailureKind, Value};

use super::*;

const FIRST: Crease = ([0.0, 0.25], [1.0, 0.25], "M");
const SECOND: Crease = ([0.0, 0.5], [1.0, 0.5], "V");

fn targeted(creases: &[Crease]) -> Task {
    let folds: Vec<_> = creases.iter().copied().map(written).collect();
    Task::new("1", "Fold.").with_column("target", format!("[{}]", folds.join(",")))
}

fn pleat(replies: &[Crease]) -> Played {
    play(&targeted(&[FIRST, SECOND]), |_, turn| written(replies[turn.min(replies.len() - 1)]))
}

/// Each turn's reward and then the outcome's, in thousandths.
fn rewards(played: &Played) -> Vec<i32> {
    let rewards = played.turns.iter().map(|turn| turn.reward).chain([played.outcome.reward]);
    rewards.map(|reward| (1000.0 * reward).round() as i32).collect()
}

#[test]
fn folds_pay_in_any_order_and_by_their_length() {
    assert_eq!(rewards(&pleat(&[SECOND, FIRST])), [300, 300, 400]);
    let halves = pleat(&[([0.0, 0.25], [0.5, 0.25], "M"), ([0.5, 0.25], [1.0, 0.25], "M"), SECOND]);
    assert_eq!(rewards(&halves), [153, 147, 300, 267]);
}

#[test]
fn a_repeat_costs_as_a_wrong_fold_does_however_it_is_written() {
    for again in [FIRST, (FIRST.1, FIRST.0, "m"), horizontal(0.255, "M"), ([0.2, 0.25], [0.7, 0.25], "M")] {
        let played = pleat(&[FIRST, again]);
        assert_eq!(rewards(&played)[..3], [300, -150, -75]);
        assert_eq!(played.total, pleat(&[FIRST, horizontal(0.7, "V")]).total);
        assert_eq!(played.outcome.metric("repeated_folds"), Some(3.0));
    }
    assert_eq!(rewards(&pleat(&[FIRST, FIRST, SECOND])), [300, -150, 150, 133]);
}

#[test]
fn a_wrong_fold_halves_the_return_whenever_it_comes() {
    for wrong in [horizontal(0.5, "M"), horizontal(0.52, "V"), horizontal(0.0, "V"), ([0.0, 0.5], [1.0, 0.55], "V")] {
        assert_eq!(rewards(&pleat(&[FIRST, wrong, SECOND])), [300, -150, 150, 133]);
        let early = pleat(&[wrong, FIRST, SECOND]);
        assert_eq!(rewards(&early), [0, 150, 150, 133]);
        assert_eq!(early.outcome.metric("wrong_folds"), Some(1.0));
    }
}

#[test]
fn a_fold_is_found_among_other_text() {
    let fold = written(FIRST);
    let other = written(SECOND);
    for reply in [format!("<think>{other}</think>é {{ {fold}."), format!("<folds>[{fold}]</folds> {fold}")] {
        assert_eq!(play(&targeted(&[FIRST]), |_, _| reply.clone()).total, 1.0, "{reply}");
    }
}

#[test]
fn odd_replies_are_told_why_and_earn_nothing() {
    for (reply, why) in [
        ("{\"a\":".repeat(200_000) + &"}".repeat(200_000), "JSON object"),
        ("}{\0é<|im_end|>".into(), "JSON object"),
        (format!("<think>{}", written(FIRST)), "JSON object"),
        (written(FIRST).replace("1.0", "1e999"), "JSON object"),
        (r#"{"from": [false, 0.25], "to": [true, 0.25], "assignment": "M"}"#.into(), "JSON object"),
        (written(FIRST) + &written(SECOND), "only one"),
        (written(([-1e308, 0.25], [1e308, 0.25], "M")), "the fold leaves the paper"),
        (written((FIRST.0, FIRST.0, "M")), "no length"),
        (written(horizontal(0.25, "U")), "`assignment`"),
    ] {
        let played = play(&targeted(&[FIRST]), |_, _| reply.clone());
        assert_eq!((played.total, played.outcome.metric("invalid_replies")), (0.0, Some(3.0)));
        assert!(played.turns[0].messages[0].content.contains(why), "{:?}", played.turns[0]);
    }
}

#[test]
fn bad_tasks_and_levels_name_their_fault() {
    for (task, why) in [
        (Task::new("1", ""), "no `target`"),
        (Task::new("1", "").with_column("target", 3), "a list of folds"),
        (targeted(&[]), "0 creases"),
        (targeted(&[FIRST; 31]), "31 creases"),
        (targeted(&[FIRST, horizontal(0.25, "V")]), "both mountain and valley"),
    ] {
        let failure = FoldSteps::reset(&Config::default(), &task, 0).err().unwrap();
        assert!(failure.kind == FailureKind::Task && failure.message.contains(why), "{failure}");
    }
    assert_eq!(FoldSteps::describe(&Config { level: 4, ..Config::default() }).unwrap_err().kind, FailureKind::Config);
    assert!(FoldSteps::task(&Config::default(), Split::Eval, u64::MAX).is_err());
}

#[test]
fn no_target_occurs_twice_in_a_level() {
    for (level, training) in [(1, 444), (2, 3636), (3, 2648)] {
        let mut seen = BTreeSet::new();
        for (split, count) in [(Split::Eval, 240), (Split::Train, training)] {
            let before = seen.len();
            for task in tasks(level, Wording::Verbal, split) {
                let folds = task.column::<Vec<Value>>("target").unwrap().unwrap();
                assert!(seen.insert(folds.iter().map(Value::to_string).collect::<BTreeSet<_>>()), "{}", task.id);
            }
            assert_eq!(seen.len() - before, count);
        }
    }
}

#[test]
fn an_invalid_reply_quarters_the_return() {
    let replies = [written(FIRST), String::new(), written(SECOND)];
    assert_eq!(rewards(&play(&targeted(&[FIRST, SECOND]), |_, turn| replies[turn].clone())), [300, -225, 75, 67]);
}
