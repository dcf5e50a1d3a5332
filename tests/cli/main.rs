//! Black-box tests of the `engine` binary. They need the guests that `scripts/build-guests` makes.

mod builtin_plugins;
mod score;
