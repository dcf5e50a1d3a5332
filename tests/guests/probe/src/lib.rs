//! A plugin for tests. With `letter` in its config it is a plain reward. Without, the reply is a command: see `obey`.

mod imports;

use std::{cell::Cell, hint::black_box};

use imports::{
    rollout::plugin::{files, log, models},
    wasi::{cli::environment, clocks::monotonic_clock, random::random},
};
use rollout_plugin::{Failure, Info, Message, Plugin, Prompt, Result, Rollout, Score, Split, Task, http};
use serde_json::{Value, json};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Probe {
    /// Scores the share of the reply's characters that equal this.
    letter: Option<char>,
    /// With this, a reply that has the letter is right, and on any other this command is obeyed.
    otherwise: Option<String>,
    /// A command to obey in place of every reply.
    always: Option<String>,
    /// A command to obey in `init`.
    on_init: Option<String>,
    /// A command to obey before giving a task.
    on_task: Option<String>,
    /// Scores groups in one call, and reports their size as the metric `group`.
    groupwise: bool,
    /// Brings this many tasks in each split.
    tasks: u64,
    /// Has an expert, which replies with the task's `demonstration` column.
    demonstrations: bool,
    #[serde(skip)]
    calls: Cell<u32>,
}

impl Plugin for Probe {
    type Config = Self;

    fn describe(config: &Self) -> Result<Info> {
        let info = Info::new().with_columns(["answer"]);
        let info = if config.groupwise { info.groupwise() } else { info };
        let info = if config.demonstrations { info.with_demonstrations() } else { info };
        Ok(if config.tasks > 0 { info.with_tasks() } else { info })
    }

    fn new(config: Self) -> Result<Self> {
        config.obey_if_set(&config.on_init)?;
        Ok(config)
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        self.calls.set(self.calls.get() + 1);
        if let Some(command) = self.command(rollout) {
            return self.obey(command, task, rollout);
        }
        let reply = rollout.reply();
        let matches = reply.chars().filter(|&character| Some(character) == self.letter).count();
        match &self.otherwise {
            Some(_) if matches > 0 => return Ok(Score::new(1.0).with_metric("correct", 1.0)),
            Some(command) => return self.obey(command, task, rollout),
            None => {}
        }
        let share = matches as f64 / reply.chars().count().max(1) as f64;
        Ok(Score::new(share).with_metric("share", share))
    }

    fn score_group(&self, task: &Task, rollouts: &[Rollout]) -> Result<Vec<Result<Score>>> {
        let mut scores = Vec::new();
        for rollout in rollouts {
            let count = self.command(rollout).and_then(|it| it.strip_prefix("count ")).map_or(Ok(1), str::parse)?;
            let score = if count == 1 { self.score(task, rollout) } else { Ok(Score::new(1.0)) };
            let with_size = |score: Score| score.with_metric("group", rollouts.len() as f64);
            scores.extend(vec![if self.groupwise { score.map(with_size) } else { score }; count]);
        }
        Ok(scores)
    }

    fn task_count(&self, _: Split) -> Result<u64> {
        Ok(self.tasks)
    }

    fn task(&self, split: Split, index: u64) -> Result<Task> {
        self.obey_if_set(&self.on_task)?;
        let id = format!("{}-{index}", if split == Split::Train { "train" } else { "eval" });
        let prompt = vec![Message::new("user", format!("Say {id}"))];
        Ok(Task::new(&id, prompt).with_level("1").with_column("answer", id))
    }

    /// The column is a message or its content, unless it is "fail", "hang" or "echo".
    fn demonstrate(&self, task: &Task, transcript: &[Message], seed: u64) -> Result<Option<Message>> {
        self.calls.set(self.calls.get() + 1);
        let Some(column) = task.column::<Value>("demonstration")? else { return Ok(None) };
        Ok(Some(match column.as_str() {
            Some("fail") => return Err(Failure::plugin("the expert failed on purpose")),
            Some("hang") => loop {
                black_box(());
            },
            Some("echo") => {
                let mut given = Rollout::new("");
                given.messages = transcript.to_vec();
                given.seed = seed;
                let mut echoed = echo(task, &given)?;
                echoed["calls"] = self.calls.get().into();
                Message::assistant(echoed.to_string())
            }
            Some(content) => Message::assistant(content),
            None => message(column)?,
        }))
    }
}

impl Probe {
    fn command<'a>(&'a self, rollout: &'a Rollout) -> Option<&'a str> {
        self.always.as_deref().or(self.letter.is_none().then(|| rollout.reply()))
    }

    fn obey_if_set(&self, command: &Option<String>) -> Result<()> {
        command.iter().try_for_each(|command| self.obey(command, &Task::new("", ""), &Rollout::new("")).map(drop))
    }

    fn obey(&self, command: &str, task: &Task, rollout: &Rollout) -> Result<Score> {
        let (verb, argument) = command.split_once(' ').unwrap_or((command, ""));
        let done = Score::new(1.0);
        Ok(match verb {
            // "NaN" and "inf" are numbers too.
            "value" => Score::new(argument.parse()?),
            "metric" => done.with_metric("probed", argument.parse()?),
            "wrong" => Score::new(0.0).with_metric("correct", 0.0),
            "skip" => Score::not_applicable(),
            "answer" => match task.column::<String>("answer")? {
                Some(answer) => Score::new(f64::from(answer == argument)),
                None => Score::not_applicable(),
            },
            "echo" => done.with_note(echo(task, rollout)?.to_string()),
            "calls" => Score::new(self.calls.get().into()),
            "fail" => return Err(Failure::plugin(argument)),
            "broken-task" => return Err(Failure::task(argument)),
            "panic" => panic!("{argument}"),
            "loop" => loop {
                black_box(());
            },
            "recurse" => Score::new(recurse(argument.parse()?) as f64),
            "allocate-mib" => {
                let blocks: Vec<Vec<u8>> = (0..argument.parse()?).map(|_: u32| vec![1; 1 << 20]).collect();
                Score::new(black_box(blocks).len() as f64)
            }
            "sleep-ms" => {
                monotonic_clock::subscribe_duration(argument.parse::<u64>()? * 1_000_000).block();
                done
            }
            "log" => {
                (0..argument.parse()?).for_each(|line: u32| log::write("info", &format!("line {line}")));
                done
            }
            "clock" => Score::new(monotonic_clock::now() as f64),
            "random" => Score::new((random::get_random_u64() >> 11) as f64),
            "variables" => Score::new(environment::get_environment().len() as f64),
            "post" => {
                let response = http::Request::post(argument).with_json(&json!({"reply": rollout.reply()}))?.send()?;
                Score::new(response.error_for_status()?.json()?)
            }
            "grants" => {
                let failures = [
                    files::entries(".").err(),
                    files::size("a").err(),
                    files::read("a", 0, 1).err(),
                    models::embed(&[], "{}").err(),
                    models::entail(&[], "{}").err(),
                    models::judge(&[], "{}").err(),
                ];
                done.with_note(failures.map(|failure| failure.map_or("granted".into(), |it| it.kind)).join(" "))
            }
            _ => return Err(Failure::plugin(format!("there is no command `{verb}`"))),
        })
    }
}

fn message(object: Value) -> Result<Message> {
    let text = |key: &str| object[key].as_str();
    let mut message = Message::new(text("role").unwrap_or("assistant"), text("content").unwrap_or_default());
    message.extra = serde_json::from_value(object)?;
    message.extra.retain(|key, _| key != "role" && key != "content");
    Ok(message)
}

/// What the plugin was given.
fn echo(task: &Task, rollout: &Rollout) -> Result<Value> {
    let chat = |messages: &[Message]| messages.iter().map(|it| json!([it.role, it.content])).collect::<Value>();
    let prompt = match &task.prompt {
        Prompt::Text(text) => json!(text),
        Prompt::Chat(messages) => chat(messages),
        _ => Value::Null,
    };
    Ok(json!({
        "id": task.id,
        "prompt": prompt,
        "level": task.level,
        "answer": task.column::<Value>("answer")?,
        "completion": task.column::<Value>("completion")?,
        "messages": chat(&rollout.messages),
        "prefill": rollout.prefill,
        "stop_reason": rollout.stop_reason,
        "tokens": rollout.tokens,
        "seed": rollout.seed,
    }))
}

fn recurse(depth: u64) -> u64 {
    if depth == 0 { 0 } else { black_box(recurse as fn(u64) -> u64)(depth - 1) + 1 }
}

rollout_plugin::export!(Probe);
