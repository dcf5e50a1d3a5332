//! A policy that reads only what it is shown.

use rollout_plugin::Message;

use crate::fault::Fault;
use crate::graph;
use crate::role::Role;

const SLOW_MS: u32 = 100;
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
        let slowest = readings(calls).into_iter().max_by_key(|(_, ms)| *ms).filter(|(_, ms)| *ms > SLOW_MS);
        return Some(match slowest {
            Some((dependency, _)) => format!("trace {dependency}"),
            None if readings(own).first()?.1 > SLOW_MS => format!("metrics {service}"),
            None => format!("trace {next_alert}"),
        });
    }
    if finding.contains("hidden") {
        return Some(format!("logs {service}"));
    }
    let fault = if finding.starts_with("cpu ") { from_metrics(finding) } else { from_logs(finding) };
    Some(blame(role, service, fault?))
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

fn from_metrics(finding: &str) -> Option<Fault> {
    let [(_, cpu), (_, memory), (_, saturation), ..] = readings(finding)[..] else { return None };
    Some(match (cpu, memory, saturation) {
        (_, 80.., _) => Fault::MemoryLeak,
        (80.., _, 80..) => Fault::CacheMissStorm,
        (80.., _, _) => Fault::CpuSpike,
        (_, _, 80..) => Fault::PoolExhaustion,
        (..10, _, _) => Fault::NetworkPartition,
        _ => Fault::BadDeployment,
    })
}

fn from_logs(finding: &str) -> Option<Fault> {
    LOG_CLUES.iter().position(|clue| finding.contains(clue)).map(|index| Fault::ALL[index])
}
