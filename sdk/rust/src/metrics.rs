//! The list of named numbers that scores, turns and outcomes carry.

pub(crate) fn set(metrics: &mut Vec<(String, f64)>, name: String, value: f64) {
    metrics.retain(|(other, _)| *other != name);
    metrics.push((name, value));
}

pub(crate) fn get(metrics: &[(String, f64)], name: &str) -> Option<f64> {
    metrics.iter().find(|(other, _)| other == name).map(|&(_, value)| value)
}
