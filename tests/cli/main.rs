//! Black-box tests of the `engine` binary. They need the guests that `scripts/build-guests` makes.

mod commands;
mod inputs;
mod manual;
mod mocks;
mod outputs;
mod plugins;
mod runs;
mod support;
