//! The settings, and the layers that they come from.

mod builder;
mod check;
mod embedded;
mod keys;
mod layers;
mod native;
mod native_checks;
mod paths;
mod rules;
pub(crate) mod sections;
mod setter;
mod settings;
mod units;
#[cfg(feature = "train")]
mod warnings;

pub use self::builder::{Config, ConfigBuilder};
pub(crate) use self::native::EnvironmentFactory;
pub(crate) use self::sections::dataset::{TaskFormat, hub_name};
#[cfg(feature = "train")]
pub(crate) use self::sections::hardware::Placement;
pub(crate) use self::sections::models::MAX_WAITING_GUESTS;
pub(crate) use self::sections::plugin::table_name;
#[cfg(feature = "train")]
pub(crate) use self::sections::policy::ALL_LINEAR;
pub use self::sections::*;
pub use self::setter::Setter;
pub use self::settings::Settings;
