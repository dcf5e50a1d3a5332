//! Loopback servers that stand in for outside services.

pub mod hub;
pub mod judge;
pub mod service;
