//! What the alerts and the queries show.

use crate::fault::{Fault, HEALTHY_LOAD};
use crate::graph::{SERVICES, Service};
use crate::world::World;

const ALERTS_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Trace,
    Logs,
    Metrics,
    Canary,
}

pub fn alerts(world: &World) -> String {
    let shown = world.alerts().into_iter().take(ALERTS_SHOWN);
    let alerts: Vec<_> = shown.map(|(service, rate)| format!("{} {:.0}%", SERVICES[service], 100.0 * rate)).collect();
    format!("Failing services: {}. Error alerts: {}.", world.blast_radius().len(), alerts.join(", "))
}

pub fn answer(world: &World, query: Query, service: Service) -> String {
    let finding = match query {
        Query::Trace => trace(world, service),
        Query::Logs => logs(world, service),
        Query::Metrics => metrics(world, service),
        Query::Canary if fault_at(world, service) == Some(Fault::BadDeployment) => "the old version works".into(),
        Query::Canary => "the old version behaves the same".into(),
    };
    format!("{}: {finding}.", SERVICES[service])
}

fn fault_at(world: &World, service: Service) -> Option<Fault> {
    (service == world.root).then_some(world.fault)
}

fn latency_ms(world: &World, service: Service) -> u32 {
    50 + (950.0 * world.severity(service)) as u32 + world.telemetry[service].noise
}

fn trace(world: &World, service: Service) -> String {
    let span = |service: Service| format!("{} {}ms", SERVICES[service], latency_ms(world, service));
    let spans: Vec<_> = world.dependencies(service).map(|call| span(call.dependency)).collect();
    let calls = if spans.is_empty() { "nothing".into() } else { spans.join(", ") };
    format!("takes {}ms, calls {calls}", latency_ms(world, service))
}

fn logs(world: &World, service: Service) -> String {
    let telemetry = &world.telemetry[service];
    if telemetry.drops_logs {
        return "its logs were dropped".into();
    }
    if let Some(fault) = fault_at(world, service) {
        return fault.log_lines()[telemetry.noise as usize % 2].into();
    }
    let exposed = world.dependencies(service).filter(|call| !call.shielded).map(|call| call.dependency);
    match exposed.max_by_key(|dependency| latency_ms(world, *dependency)) {
        Some(slowest) if world.severity(service) > 0.0 => format!("timeout calling {}", SERVICES[slowest]),
        _ if telemetry.decoy.is_some() => "the alert came from a faulty probe".into(),
        _ => "requests succeed".into(),
    }
}

fn metrics(world: &World, service: Service) -> String {
    let telemetry = &world.telemetry[service];
    if telemetry.hides_metrics {
        return "its metrics are hidden".into();
    }
    let load = fault_at(world, service).map_or(HEALTHY_LOAD, Fault::load);
    let [cpu, memory, saturation] = load.map(|percent| percent + telemetry.noise);
    let latency = latency_ms(world, service);
    let errors = 100.0 * world.error_rate(service);
    format!("cpu {cpu}%, memory {memory}%, saturation {saturation}%, latency {latency}ms, errors {errors:.0}%")
}
