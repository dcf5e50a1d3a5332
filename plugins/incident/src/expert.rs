//! A policy that reads only what it is shown.
//!
//! It goes through the readings before each command. A small model soon learns to copy a list and to judge the number
//! that it has just written, but needs far more examples to pick the largest at a glance.

use rollout_plugin::Message;

use crate::fault::Fault;
use crate::graph;
use crate::role::Role;

const SLOW_MS: u32 = 100;
/// A delay fades from caller to caller, so only its source takes this long.
const STALLED_MS: u32 = 1000;
/// These two are in the order of [`Fault::ALL`].
const FIXES: [&str; 6] = ["restart", "rollback", "scale", "reconfigure", "throttle", "drain"];
const LOG_CLUES: [&str; 6] = ["heap", "release", "cores", "connection", "hit rate", "unreachable"];

/// Follows slow calls from an alert to a service that has none, then reads its metrics or its logs.
pub fn reply(role: Role, opening: &str, transcript: &[Message]) -> Option<String> {
    let alerts = alerted(opening);
    let turn = transcript.iter().filter(|message| message.role == "assistant").count();
    let next_alert = alerts.iter().cycle().nth(turn)?;
    let Some(observation) = transcript.last() else { return Some(format!("trace {next_alert}")) };
    let (service, finding) = observation.content.split_once(": ")?;
    graph::find(service)?;
    if let Some((own, calls)) = finding.split_once(", calls ") {
        if readings(own).first()?.1 <= SLOW_MS {
            return Some(format!("It is fast.\ntrace {next_alert}"));
        }
        let mut checked = Vec::new();
        for (dependency, ms) in readings(calls) {
            checked.push(format!("{dependency} {ms}ms"));
            if ms > SLOW_MS {
                let (verdict, command) = if ms >= STALLED_MS { ("stalled", "metrics") } else { ("slow", "trace") };
                return Some(format!("It calls {} ({verdict}).\n{command} {dependency}", checked.join(", ")));
            }
        }
        let calls = if checked.is_empty() { "nothing".into() } else { checked.join(", ") };
        return Some(format!("It calls {calls}. None is slow.\nmetrics {service}"));
    }
    if finding.contains("hidden") {
        return Some(format!("logs {service}"));
    }
    if !finding.starts_with("cpu ") {
        return Some(blame(role, service, from_logs(finding)?));
    }
    let [cpu, memory, saturation, ..] = readings(finding)[..] else { return None };
    let judged = [cpu, memory, saturation].map(|(name, percent)| format!("{name} {percent}% {}", load(percent)));
    let (sign, fault) = from_metrics([cpu, memory, saturation].map(|(_, percent)| load(percent)));
    Some(format!("It has {}. So {sign}: {}.\n{}", judged.join(", "), fault.name(), blame(role, service, fault)))
}

/// The reply with which a role acts on a cause.
pub fn blame(role: Role, service: &str, fault: Fault) -> String {
    match role {
        Role::Holmes | Role::Argus => format!("diagnose {service} {}", fault.name()),
        Role::Oracle => format!("escalate {service} {}", fault.name()),
        Role::Forge | Role::Hermes => format!("{} {service}", FIXES[fault as usize]),
    }
}

/// The services that an opening's alerts name, loudest first.
pub fn alerted(opening: &str) -> Vec<&str> {
    let list = opening.split_once("alerts: ").map_or("", |(_, list)| list);
    readings(list).into_iter().map(|(name, _)| name).filter(|name| graph::find(name).is_some()).collect()
}

/// The names and numbers of a list such as `cart 40%, web 12%`.
fn readings(list: &str) -> Vec<(&str, u32)> {
    let pairs = list.split(", ").filter_map(|item| item.split_once(' '));
    pairs.filter_map(|(name, rest)| Some((name, rest.split(['%', 'm']).next()?.parse().ok()?))).collect()
}

fn load(percent: u32) -> &'static str {
    match percent {
        ..10 => "low",
        10..80 => "normal",
        80.. => "high",
    }
}

/// What stands out in the load of the CPU, the memory and the connections, and the fault that it shows.
fn from_metrics(loads: [&str; 3]) -> (&'static str, Fault) {
    match loads {
        [_, "high", _] => ("memory is high", Fault::MemoryLeak),
        ["high", _, "high"] => ("both are high", Fault::CacheMissStorm),
        ["high", _, _] => ("cpu is high", Fault::CpuSpike),
        [_, _, "high"] => ("saturation is high", Fault::PoolExhaustion),
        ["low", _, _] => ("traffic is low", Fault::NetworkPartition),
        _ => ("all is normal", Fault::BadDeployment),
    }
}

fn from_logs(finding: &str) -> Option<Fault> {
    LOG_CLUES.iter().position(|clue| finding.contains(clue)).map(|index| Fault::ALL[index])
}
