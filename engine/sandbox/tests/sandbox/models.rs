//! The `models` grant.

use crate::support::*;

/// Its judge takes as many milliseconds as it is told.
struct Fake;

impl Models for Fake {
    fn embed(&self, texts: &[String], options: &JsonObject, _: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        Ok(texts.iter().map(|text| vec![text.len() as f32, options["scale"].as_f64().unwrap() as f32]).collect())
    }

    fn entail(&self, claims: &[Claim], _: &JsonObject, _: &Caller) -> Result<Vec<Entailment>, Failure> {
        let [entails, neutral] = [&claims[0].premise, &claims[0].hypothesis].map(|text| text.len() as f32);
        Ok(vec![Entailment { entails, neutral, contradicts: 0.5 }])
    }

    fn judge(&self, messages: &[Message], _: &JsonObject, caller: &Caller) -> Result<Message, Failure> {
        let sleep = |milliseconds: &str| thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
        match messages[0].content.strip_prefix("after a download of ") {
            Some(milliseconds) => caller.off_the_clock(|| sleep(milliseconds)),
            None => sleep(&messages[0].content),
        }
        Ok(Message::new("assistant", "fine"))
    }
}

fn with(models: impl Models + 'static, limits: Limits) -> Plugin {
    load_bare(json!({}), limits, Grants { models: Some(Arc::new(models)), ..Grants::default() }).unwrap()
}

#[test]
fn questions_and_answers_arrive_intact() {
    let plugin = with(Fake, ROOMY);
    assert_eq!(answer(&plugin, "embed abc"), "[[3.0, 2.0]]");
    assert_eq!(answer(&plugin, "entail abc"), "3 2 0.5");
    assert_eq!(answer(&plugin, "judge 0"), "fine");
    assert_fails(&ask(&plugin, "embed-with []"), FailureKind::Plugin, "no JSON object");
}

#[test]
fn a_missing_or_crashing_model_is_an_outage() {
    for outcome in ask_all(&with(NoModels, ROOMY), &["embed a", "entail a", "judge a"]) {
        assert_fails(&outcome, FailureKind::Unavailable, "this host has no");
    }
    assert_fails(&ask(&with(Fake, ROOMY), "judge no number"), FailureKind::Unavailable, "crashed");
}

#[test]
fn waiting_is_not_the_guests_time() {
    let plugin = with(Fake, HURRIED);
    assert_eq!(answer(&plugin, "judge 1000; sleep 1; judge 0"), "fine");
    assert_fails(&ask(&plugin, "judge 0; sleep 3600000"), FailureKind::Timeout, "`timeout`");
}

#[test]
fn waiting_has_one_budget_per_call() {
    let plugin = with(Fake, Limits { models_timeout: Duration::from_millis(500), ..ROOMY });
    for commands in [format!("judge {}", u32::MAX), ["judge 100"; 20].join("; ")] {
        assert_fails(&ask(&plugin, &commands), FailureKind::Unavailable, "500ms; the plugin's `models_timeout`");
    }
    assert_eq!(answer(&plugin, "judge 0"), "fine");
    assert_eq!(answer(&plugin, "judge after a download of 1000; judge 0"), "fine");
}
