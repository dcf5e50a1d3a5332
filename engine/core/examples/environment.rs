//! Trains on an environment that is written in plain Rust: `environment MODEL OUTPUT_DIR [STEPS]`.
//!
//! The model is asked for an order number, and has two turns to answer with that number and nothing else.

use rollout_engine::{Config, Environment, Evaluation, Failure, Message, Opening, StopReason, Task, Training, Turn};

struct OrderNumber {
    number: String,
}

impl Environment for OrderNumber {
    fn reset(&mut self, _task: &Task) -> Result<Opening, Failure> {
        Ok(Opening::say(format!("My order has the number {}. What is my order number?", self.number)))
    }

    fn step(&mut self, reply: &Message, _stop_reason: StopReason) -> Result<Turn, Failure> {
        let reply = reply.content.trim();
        Ok(if reply == self.number {
            Turn::end().with_reward(1.0)
        } else if reply.contains(&self.number) {
            // Partial credit, the more the shorter the reply is, gives GRPO something to compare from the start.
            Turn::say("Just the number, please.").with_reward(0.4 * self.number.len() as f64 / reply.len() as f64)
        } else {
            Turn::say(format!("No, it is {}. What is my order number?", self.number))
        })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, output_dir, steps @ ..] = &arguments[..] else {
        return Err("give a model and an output folder".into());
    };
    let config = Config::builder()
        .add_environment("order", |seed| OrderNumber { number: (1000 + seed % 9000).to_string() })
        .set("model", model)?
        .set("output_dir", output_dir)?
        .set("max_steps", steps.first().map_or("16", String::as_str))?
        .set("max_turns", "2")?
        .set("max_completion_length", "16")?
        .set("eval_tasks", "32")?
        .build()?;
    let summary = Training::new(config).run()?;
    let reward =
        |evaluation: Option<Evaluation>| evaluation.and_then(|it| it.sampled.reward).ok_or("nothing was scored");
    println!("held-out return before: {:.2}", reward(summary.eval.before)?);
    println!("held-out return after: {:.2}", reward(summary.eval.after)?);
    Ok(())
}
