//! The logic, against stand-in models. tests/cli/plugins/coherence.rs has the real ones.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use rollout_plugin::models::Entailment;
use rollout_plugin::{FailureKind, FakeHost, Message};
use serde_json::json;

use super::*;

const QUESTION: &str = "Why does bread rise?";
const REFERENCE: &str = "Yeast ferments the sugar in the dough. The gas is trapped by gluten, so the loaf swells.";
const MODES: [&str; 3] = ["full", "robust", "legacy"];

/// A bag of words, refusing what the host would refuse.
fn embed(text: &str) -> Result<Vec<f32>> {
    assert!(pieces::size(text) <= 254 && !text.contains("</s>") && !text.contains("[SEP]"), "{text}");
    let mut vector = vec![0.0f32; 128];
    for word in BTreeSet::from_iter(words(text)).iter().filter(|word| word.len() > 3) {
        let mut hasher = DefaultHasher::new();
        word.hash(&mut hasher);
        vector[hasher.finish() as usize % 128] += 1.0;
    }
    let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(1.0);
    Ok(vector.into_iter().map(|x| x / length).collect())
}

/// A sentence with all the words of another entails it, or contradicts it if only one of them says "not".
fn entail(premise: &str, hypothesis: &str) -> Result<Entailment> {
    assert!(pieces::size(premise) + pieces::size(hypothesis) <= 507);
    let read = |text: &str| {
        let mut words = BTreeSet::from_iter(words(text));
        (words.remove("not"), words)
    };
    let (denies, claimed) = read(hypothesis);
    let same = premise.split_inclusive('.').map(read).find(|(_, words)| words.is_superset(&claimed));
    let is = |agrees| f32::from(same.as_ref().map(|(denied, _)| *denied == denies) == agrees);
    Ok(Entailment { entails: is(Some(true)), neutral: is(None), contradicts: is(Some(false)) })
}

fn host() -> FakeHost {
    FakeHost::new().with_embed(embed).with_entail(entail)
}

fn task(reference: impl Into<Value>) -> Task {
    Task::new("1", vec![Message::new("system", "Think, then answer in plain words."), Message::user(QUESTION)])
        .with_column("answer", reference)
}

fn score_with(config: Value, task: &Task, rollout: &Rollout) -> Score {
    let _host = host();
    serde_json::from_value::<Coherence>(config).unwrap().score(task, rollout).unwrap()
}

fn score(reference: &str, reply: &str) -> Score {
    score_with(json!({}), &task(reference), &Rollout::new(reply))
}

fn value(reply: &str) -> f64 {
    score(REFERENCE, reply).value.unwrap()
}

fn numbered_facts(count: usize) -> String {
    (0..count).map(|n| format!("The crate{n} of ship{n} is in port{n}. ")).collect()
}

#[test]
fn every_mode_pays_the_reference_in_full_and_its_negation_nothing() {
    let negated = "Yeast ferments not the sugar in the dough. The gas is not trapped by gluten, so the loaf swells.";
    for mode in MODES {
        let value = |reply| score_with(json!({"mode": mode}), &task(REFERENCE), &Rollout::new(reply)).value;
        assert_eq!((value(REFERENCE), value(negated), value("")), (Some(1.0), Some(0.0), Some(0.0)), "{mode}");
    }
}

#[test]
fn the_modes_weigh_different_parts() {
    let reply = Rollout::new("Yeast ferments sugar in warm dough. A gas gets trapped by gluten and the loaf swells.");
    let [full, robust, legacy] = MODES.map(|mode| score_with(json!({"mode": mode}), &task(REFERENCE), &reply));
    assert!(robust.value < full.value && full.value < legacy.value, "{robust:?} {full:?} {legacy:?}");
    assert_eq!(full, score_with(json!({}), &task(REFERENCE), &reply));
}

#[test]
fn more_of_the_reference_earns_more() {
    let replies = ["Owls hunt mice.", "Yeast is in the dough.", "Yeast ferments the sugar in the dough.", REFERENCE];
    let values = replies.map(value);
    assert!(values[0] == 0.0 && values.is_sorted_by(|a, b| a < b), "{values:?}");
}

#[test]
fn reasoning_is_never_scored() {
    let opened = |reply: &str| {
        let mut rollout = Rollout::new(reply);
        rollout.prefill = "<think>\n".into();
        score_with(json!({}), &task(REFERENCE), &rollout)
    };
    let half = "Yeast ferments the sugar in the dough.";
    assert_eq!(opened(&format!("{REFERENCE}</think>{half}")), score(REFERENCE, half));
    assert_eq!(opened(REFERENCE).note.unwrap(), "the reasoning is never closed, so no answer follows it");
    for reply in ["<think>@", "<think>@</think>", "</think>@<think>", "<think>a</think>@</think>", "<reasoning>@"] {
        assert_eq!(value(&reply.replace('@', REFERENCE)), 0.0, "{reply}");
    }
    assert_eq!(value(&format!("<think>The gas is not trapped.</think><answer>{REFERENCE}</answer>")), 1.0);
    assert_eq!(score(&format!("<think>Owls hunt.</think>{REFERENCE}"), REFERENCE).value, Some(1.0));
}

#[test]
fn echoes_and_repeats_earn_nothing() {
    for echo in [QUESTION, "why does bread rise", "Bread does rise.", "Think, then answer in plain words."] {
        assert_eq!(score(REFERENCE, echo).note.unwrap(), "the answer only asks, or repeats the prompt", "{echo}");
    }
    assert!(value(&format!("{REFERENCE} ").repeat(10)) < 0.2);
}

#[test]
fn an_answer_may_quote_the_prompts_background_but_not_all_of_the_prompt() {
    let prompt = format!("Owls hunt mice. {REFERENCE}\n{QUESTION}");
    let task = Task::new("1", prompt.as_str()).with_column("answer", REFERENCE);
    let value = |reply: &str| score_with(json!({}), &task, &Rollout::new(reply)).value;
    assert_eq!((value(REFERENCE), value(&prompt)), (Some(1.0), Some(0.0)));
}

#[test]
fn the_end_of_a_long_answer_and_of_a_long_reference_counts() {
    let facts = numbered_facts(300);
    assert_eq!(score(&facts, &facts).value, Some(1.0));
    let spoilt = score(&facts, &format!("{facts}The crate7 of ship7 is not in port7."));
    assert!(spoilt.value < Some(0.21) && spoilt.note.unwrap().contains("is not in port7.\" contradicts"));
    let half = score(&facts, &numbered_facts(150)).metric("completeness").unwrap();
    assert!((0.4..0.7).contains(&half), "{half}");
}

#[test]
fn an_answer_may_not_contradict_itself_where_the_reference_is_silent() {
    let score = score(REFERENCE, &format!("The oven is very warm. {REFERENCE} The oven is not very warm."));
    assert_eq!((score.metric("consistency"), score.metric("contradiction")), (Some(0.0), Some(0.0)));
    assert!(score.value < Some(0.21));
}

#[test]
fn claims_grow_with_the_sentences_and_not_with_their_pairs() {
    let claims = Rc::new(Cell::new(0));
    let counter = claims.clone();
    let _host = host().with_entail(move |premise, hypothesis| {
        counter.set(counter.get() + 1);
        entail(premise, hypothesis)
    });
    let facts = numbered_facts(100);
    Coherence::default().score(&task(facts.as_str()), &Rollout::new(facts.replace(" is ", " is now "))).unwrap();
    assert!((200..=300).contains(&claims.get()), "{claims:?}");
}

#[test]
fn terms_match_whole_words_of_the_answer() {
    let task = task("The base of the tax is income, under the rule of law.");
    let terminology = |reply: &str| {
        let config = json!({"terms": ["base", "Rule of Law", "law", "tariff"]});
        score_with(config, &task, &Rollout::new(reply)).metric("terminology").unwrap()
    };
    assert_eq!(terminology("<think>base, rule of law</think>The database of the lawyer has a tariff."), 0.0);
    assert_eq!(terminology("The BASE is set by law."), 0.5);
    assert_eq!(terminology("The base is set by the rule of law."), 1.0);
}

#[test]
fn depth_falls_with_hollow_phrases_and_missing_explanations() {
    let depth = |config, reply: &str| score_with(config, &task(REFERENCE), &Rollout::new(reply)).metric("depth");
    let hollow = REFERENCE.replace("The gas", "Basically the gas");
    let bare = REFERENCE.replace(", so", ", and also");
    assert_eq!((depth(json!({}), &hollow), depth(json!({"hollow": []}), &hollow)), (Some(0.75), Some(1.0)));
    assert_eq!((depth(json!({}), &bare), depth(json!({"explanations": []}), &bare)), (Some(0.5), Some(1.0)));
}

#[test]
fn a_models_failure_is_the_calls_failure() {
    let fault = |_host: FakeHost| {
        let reply = Rollout::new("Yeast ferments the sugar.");
        Coherence::default().score(&task(REFERENCE), &reply).unwrap_err().kind
    };
    assert_eq!(fault(FakeHost::new()), FailureKind::Denied);
    assert_eq!(fault(host().with_entail(|_, _| Err(Failure::unavailable("down")))), FailureKind::Unavailable);
    assert_eq!(fault(host().with_embed(|_| Ok(vec![f32::NAN]))), FailureKind::Unavailable);
}

#[test]
fn a_task_needs_a_reference_and_a_setting_must_make_sense() {
    let score = |task| Coherence::default().score(&task, &Rollout::new("Yes."));
    assert_eq!(score(Task::new("1", QUESTION)), Ok(Score::not_applicable()));
    for reference in [json!(" ... "), json!(["a"]), json!("a ".repeat(MAX_TEXT_BYTES))] {
        assert_eq!(score(task(reference)).unwrap_err().kind, FailureKind::Task);
    }
    for config in [json!({"mode": "FULL"}), json!({"terms": ["--"]}), json!({"term": []})] {
        assert!(serde_json::from_value::<Coherence>(config).is_err());
    }
}

#[test]
fn sentences_end_where_a_reader_would_end_them() {
    let text = "1. Dr. J. Smith paid $3.50, e.g. in the U.S. today. \"Really?\" 是的。好\n- **Done**\n---";
    let expected = ["Dr. J. Smith paid $3.50, e.g. in the U.S. today.", "\"Really?\"", "是的。", "好", "Done"];
    assert_eq!(pieces::cut(text), expected);
    assert_eq!(pieces::cut("42."), ["42."]);
}

#[test]
fn cutting_loses_no_letter() {
    let letters = |text: &str| text.chars().filter(|c| c.is_alphabetic()).collect::<String>();
    for unit in ["x", "word ", "漢", "a, ", "ﷺ", "Go. ", "é\n"] {
        let text = unit.repeat(3000);
        let pieces = pieces::cut(&text);
        assert!(pieces.iter().all(|piece| pieces::size(piece) <= pieces::MAX_PIECE), "{unit}");
        assert_eq!(letters(&pieces.concat()), letters(&text), "{unit}");
    }
}

#[test]
fn any_reply_gets_a_reward_and_metrics_from_0_to_1() {
    let bits = "<think>|</think>|</s>|[SEP]|<|>|.|. |?|\n| |not |the |Yeast |dough |gas |1.|- |漢|。|İ|ﷺ|\0|\u{301}|🙂";
    let bits: Vec<&str> = bits.split('|').chain([REFERENCE, QUESTION]).collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut text = || {
        let count = random.usize(..30);
        let mut bit = || bits[random.usize(..bits.len())].repeat(if random.u8(..20) == 0 { 150 } else { 1 });
        (0..count).map(|_| bit()).collect::<String>()
    };
    for round in 0..400 {
        let reference = if round % 2 == 0 { REFERENCE.into() } else { text() + " gas" };
        let task = Task::new("1", text()).with_column("answer", reference);
        let score = score_with(json!({"mode": MODES[round % 3]}), &task, &Rollout::new(text()));
        let mut values = score.metrics.iter().map(|(_, value)| *value).chain(score.value);
        assert!(score.metrics.len() == 9 && values.all(|value| (0.0..=1.0).contains(&value)), "{score:?}");
    }
}

#[test]
fn a_terse_list_of_sentences_is_prose() {
    let list = "1. **Fermentation**: Live yeast ferments sugar.\n2. **Gas**: Carbon dioxide fills small pockets.\n\
        3. **Gluten**: Stretchy strands hold it in, so the loaf swells up as it sits in the tin.";
    assert_eq!(score(REFERENCE, list).metric("structure"), Some(1.0));
}
