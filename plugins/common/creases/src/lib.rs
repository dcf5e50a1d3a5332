//! Reads and compares crease patterns, for the origami plugins.

pub mod budget;
pub mod coverage;
pub mod geometry;
pub mod graph;
pub mod pattern;
pub mod request;
