//! A plugin for the sandbox's tests. A reply is commands with `;` between them, and the last one's answer is the
//! score's note or the turn's message. Its config may hold `provides`, `needs`, `on_describe` and `on_init`.
#![cfg(target_family = "wasm")]

mod commands;
mod requests;
mod system;

use commands::obey;
use exports::rollout::plugin::{environment, lifecycle, reward};
use rollout::plugin::types::{Failure, Info, Message, Metric, Opening, Outcome, Prompt, Rollout, Score, Task, Turn};
use serde_json::Value;

wit_bindgen::generate!({
    path: "../../../wit",
    inline: "
        package rollout:bare;

        world bare {
            import rollout:plugin/log@0.1.0;
            import rollout:plugin/files@0.1.0;
            import rollout:plugin/models@0.1.0;
            import rollout:plugin/http@0.1.0;
            export rollout:plugin/lifecycle@0.1.0;
            export rollout:plugin/reward@0.1.0;
            export rollout:plugin/environment@0.1.0;
        }
    ",
    world: "rollout:bare/bare",
    generate_all,
});

struct Bare;

impl lifecycle::Guest for Bare {
    fn describe(config: String) -> Result<Info, Failure> {
        let config: Value = serde_json::from_str(&config).unwrap();
        let list = |key: &str| serde_json::from_value::<Vec<String>>(config[key].clone()).ok();
        Ok(Info {
            name: "bare".into(),
            version: obey(config["on_describe"].as_str().unwrap_or("say 1"))?,
            provides: list("provides").unwrap_or(vec!["reward".into(), "environment".into()]),
            needs: list("needs").unwrap_or_default(),
            columns: Vec::new(),
            extra: "{}".into(),
        })
    }

    fn init(config: String) -> Result<(), Failure> {
        let config: Value = serde_json::from_str(&config).unwrap();
        config["on_init"].as_str().map_or(Ok(()), |commands| obey(commands).map(drop))
    }
}

impl reward::Guest for Bare {
    fn evaluate(_: Task, rollouts: Vec<Rollout>) -> Result<Vec<Result<Score, Failure>>, Failure> {
        let score = |note| Score { value: Some(1.0), metrics: Vec::new(), note: Some(note), extra: "{}".into() };
        Ok(rollouts.iter().map(|rollout| obey(&rollout.messages[0].content).map(score)).collect())
    }
}

impl environment::Guest for Bare {
    fn reset(task: Task, seed: u64) -> Result<Opening, Failure> {
        let prompt = Prompt::Text(format!("task {} with seed {seed}", task.id));
        Ok(Opening { prompt, tools: vec![r#"{"name": "guess"}"#.into()], extra: "{}".into() })
    }

    fn step(reply: Message, stop_reason: String) -> Result<Turn, Failure> {
        let messages = vec![Message { role: "user".into(), content: obey(&reply.content)?, extra: "{}".into() }];
        let (reward, metrics) = numbers();
        Ok(Turn { messages, fresh_context: false, reward, done: stop_reason == "length", metrics, extra: "{}".into() })
    }

    fn finish(stop_reason: String) -> Result<Outcome, Failure> {
        let (reward, metrics) = numbers();
        Ok(Outcome { reward, metrics, state: format!(r#"{{"ended": "{stop_reason}"}}"#), extra: "{}".into() })
    }
}

fn numbers() -> (f64, Vec<Metric>) {
    (commands::REWARD.get(), vec![Metric { name: "set".into(), value: commands::METRIC.get() }])
}

export!(Bare);
