//! The commands that need no WASI.

use std::{cell::Cell, fmt::Debug, hint::black_box, str::FromStr};

use crate::{
    requests,
    rollout::plugin::{
        files, log, models,
        types::{Failure, Message},
    },
    system,
};

thread_local! {
    pub static REWARD: Cell<f64> = const { Cell::new(0.0) };
    pub static METRIC: Cell<f64> = const { Cell::new(0.0) };
    static COUNT: Cell<u32> = const { Cell::new(0) };
}

pub fn obey(commands: &str) -> Result<String, Failure> {
    commands.split("; ").try_fold(String::new(), |_, command| obey_one(command))
}

pub fn number<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn fault(message: String) -> Failure {
    Failure { kind: "plugin".into(), message, extra: "{}".into() }
}

fn obey_one(command: &str) -> Result<String, Failure> {
    let (verb, argument) = command.split_once(' ').unwrap_or((command, ""));
    match verb {
        "say" => return Ok(argument.into()),
        "say-kib" => return Ok("x".repeat(number::<usize>(argument) << 10)),
        "count" => return Ok((COUNT.replace(COUNT.get() + 1) + 1).to_string()),
        "nan" => return Ok(format!("{:x}", (black_box(0.0_f64) / black_box(0.0)).to_bits())),
        "reward" => REWARD.set(number(argument)),
        "metric" => METRIC.set(number(argument)),
        "fail-kib" => return Err(fault("x".repeat(number::<usize>(argument) << 10))),
        "trap" => unreachable!(),
        "loop" => loop {
            black_box(());
        },
        "recurse" => return Ok(recurse(number(argument)).to_string()),
        "leak-mib" => std::mem::forget(black_box(Vec::<u8>::with_capacity(number::<usize>(argument) << 20))),
        "log-error" => log::write("error", argument),
        "log-kib" => log::write("info", &"x".repeat(number::<usize>(argument) << 10)),
        "entries" => return Ok(files::entries(argument)?.join(" ")),
        "size" => return Ok(files::size(argument)?.to_string()),
        "read" => {
            let [path, offset, length] = argument.split(' ').collect::<Vec<_>>()[..] else { unreachable!() };
            return Ok(String::from_utf8(files::read(path, number(offset), number(length))?).unwrap());
        }
        "embed" => return Ok(format!("{:?}", models::embed(&[argument.into()], r#"{"scale": 2}"#)?)),
        "embed-with" => drop(models::embed(&[], argument)?),
        "entail" => {
            let claim = models::Claim { premise: argument.into(), hypothesis: "it".into() };
            let answer = models::entail(&[claim], "{}")?[0];
            return Ok(format!("{} {} {}", answer.entails, answer.neutral, answer.contradicts));
        }
        "judge" => {
            let question = Message { role: "user".into(), content: argument.into(), extra: "{}".into() };
            return Ok(models::judge(&[question], "{}")?.content);
        }
        "ignoring" => drop(obey_one(argument)),
        "http" => return requests::send(argument),
        "wasi-http" => return requests::send_by_wasi(argument).map_err(fault),
        "wasi-http-race" => return requests::race(argument).map_err(fault),
        _ => return system::obey(verb, argument).map_err(fault),
    }
    Ok(String::new())
}

fn recurse(depth: u64) -> u64 {
    if depth == 0 { 0 } else { black_box(recurse as fn(u64) -> u64)(depth - 1) + 1 }
}
