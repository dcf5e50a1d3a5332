//! One outage: where it starts, how it spreads to callers, and what a fix does to it.

use std::array;
use std::collections::BTreeSet;

use fastrand::Rng;

use crate::fault::Fault;
use crate::graph::{self, FRONTENDS, SERVICES, Service, pick};
use crate::tasks::Tier;

const DECAY_PER_HOP: f64 = 0.7;
/// A milder failure goes unnoticed, which ends the spread after six hops.
const LEAST_SEVERITY: f64 = 0.1;
/// What a wrong fix of the right service leaves of the failure.
const EASED_SEVERITY: f64 = 0.25;
const BREAKER_HOLDS: f64 = 0.4;
const BREAKER_GIVES_WAY: f64 = 0.2;
const LEAST_RADIUS: usize = 3;
const ALERT_THRESHOLD: f64 = 0.15;

#[derive(Clone)]
pub struct Call {
    pub caller: Service,
    pub dependency: Service,
    /// Whether a circuit breaker shields the caller.
    pub shielded: bool,
}

/// What can be seen of a service. It is fixed for the episode, so asking twice tells nothing new.
#[derive(Clone, Default)]
pub struct Telemetry {
    /// The share of requests that fail at severity 1. Retries hide a failure in some services.
    pub error_gain: f64,
    pub noise: u32,
    pub drops_logs: bool,
    pub hides_metrics: bool,
    /// The error rate that a false alert claims.
    pub decoy: Option<f64>,
}

#[derive(Clone)]
pub struct World {
    pub root: Service,
    pub fault: Fault,
    pub calls: Vec<Call>,
    pub telemetry: [Telemetry; SERVICES.len()],
    pub drained: BTreeSet<Service>,
    /// How many unshielded calls lie between each service and the root.
    hops: [Option<usize>; SERVICES.len()],
    root_severity: f64,
    rng: Rng,
}

impl World {
    /// The fault is drawn from `faults` whatever the root is, so that a service's name says nothing of it.
    pub fn new(tier: Tier, scenario: u64, faults: &[Fault]) -> Self {
        let mut rng = Rng::with_seed(scenario.wrapping_mul(4).wrapping_add(tier as u64));
        // Services this near the root raise no alert.
        let quiet_hops = tier as usize - 1;
        loop {
            let mut world = Self::draw(rng.fork(), faults);
            world.count_hops();
            let is_deep = world.hops.iter().flatten().any(|hop| *hop >= quiet_hops.max(1));
            if is_deep && world.blast_radius().len() >= LEAST_RADIUS {
                world.draw_telemetry(tier, quiet_hops);
                return world;
            }
        }
    }

    fn draw(mut rng: Rng, faults: &[Fault]) -> Self {
        let pairs = graph::draw_calls(&mut rng).into_iter();
        Self {
            calls: pairs
                .map(|(caller, dependency)| Call { caller, dependency, shielded: rng.f64() < BREAKER_HOLDS })
                .collect(),
            root: pick(&mut rng, FRONTENDS..SERVICES.len()),
            fault: faults[pick(&mut rng, 0..faults.len())],
            telemetry: Default::default(),
            drained: BTreeSet::new(),
            hops: Default::default(),
            root_severity: 1.0,
            rng,
        }
    }

    fn draw_telemetry(&mut self, tier: Tier, quiet_hops: usize) {
        let hops = self.hops;
        let rng = &mut self.rng;
        let drop_share = 0.4 * quiet_hops as f64;
        let hidden_share = 0.1 * quiet_hops as f64;
        self.telemetry = array::from_fn(|service| {
            let (least, most) = match hops[service] {
                Some(hop) if hop < quiet_hops => (0.05, 0.12),
                Some(0) => (0.05, 0.7),
                _ => (0.6, 0.99),
            };
            let hides_metrics = rng.f64() < hidden_share;
            Telemetry {
                error_gain: least + (most - least) * rng.f64(),
                noise: rng.u32(0..8),
                // One kind of evidence always remains.
                drops_logs: !hides_metrics && rng.f64() < drop_share,
                hides_metrics,
                decoy: None,
            }
        });
        let mut healthy: Vec<_> = (0..SERVICES.len()).filter(|service| hops[*service].is_none()).collect();
        for _ in 0..healthy.len().min(tier as usize) {
            let service = healthy.swap_remove(pick(rng, 0..healthy.len()));
            self.telemetry[service].decoy = Some(ALERT_THRESHOLD + 0.4 * rng.f64());
        }
    }

    fn count_hops(&mut self) {
        let mut hops = [None; SERVICES.len()];
        hops[self.root] = Some(0);
        // Calls are sorted by caller, so in reverse a dependency is settled before its callers.
        for call in self.calls.iter().rev().filter(|call| !call.shielded) {
            let through = hops[call.dependency].map(|hop| hop + 1);
            hops[call.caller] = hops[call.caller].into_iter().chain(through).min();
        }
        self.hops = hops;
    }

    pub fn severity(&self, service: Service) -> f64 {
        let severity = self.hops[service].map(|hop| self.root_severity * DECAY_PER_HOP.powi(hop as i32));
        severity.filter(|severity| *severity >= LEAST_SEVERITY).unwrap_or(0.0)
    }

    pub fn error_rate(&self, service: Service) -> f64 {
        0.01 + self.severity(service) * self.telemetry[service].error_gain
    }

    /// The services that fail or are drained.
    pub fn blast_radius(&self) -> BTreeSet<Service> {
        (0..SERVICES.len()).filter(|service| self.severity(*service) > 0.0 || self.drained.contains(service)).collect()
    }

    /// The services that alert and their error rates, loudest first.
    pub fn alerts(&self) -> Vec<(Service, f64)> {
        let rate = |service: Service| self.telemetry[service].decoy.unwrap_or_else(|| self.error_rate(service));
        let rates = (0..SERVICES.len()).map(|service| (service, rate(service)));
        let mut alerts: Vec<_> = rates.filter(|(_, rate)| *rate >= ALERT_THRESHOLD).collect();
        alerts.sort_by(|a, b| b.1.total_cmp(&a.1));
        alerts
    }

    pub fn dependencies(&self, service: Service) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.caller == service)
    }

    pub fn is_resolved(&self) -> bool {
        self.root_severity == 0.0
    }

    /// Some of the breakers in front of failing services give way.
    pub fn spread(&mut self) {
        let failing: Vec<_> = (0..SERVICES.len()).map(|service| self.severity(service) > 0.0).collect();
        for call in self.calls.iter_mut().filter(|call| call.shielded && failing[call.dependency]) {
            call.shielded = self.rng.f64() >= BREAKER_GIVES_WAY;
        }
        self.count_hops();
    }

    /// Applies to a service the fix for a fault.
    pub fn fix(&mut self, service: Service, fault: Fault) {
        if service == self.root {
            self.root_severity = if fault == self.fault { 0.0 } else { EASED_SEVERITY };
        }
        // Draining routes traffic around a partition. Anywhere else it takes a service out of use.
        if fault == Fault::NetworkPartition && !self.is_resolved() {
            self.drained.insert(service);
        }
    }
}
