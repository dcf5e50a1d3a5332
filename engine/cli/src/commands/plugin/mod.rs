//! `engine plugin`: start, build, test and inspect a plugin.
//!
//! | file | job |
//! |---|---|
//! | `sdk`, `scaffold` | the SDKs that the binary carries, and a new project made from one |
//! | `source` | what a path is: its language, its plugin's name and where its component goes |
//! | `build`, `cargo`, `toolchain` | from source to a component that loads |
//! | `test`, `cases` | running a file of cases |
//! | `expect`, `script` | how a result is held against a case; an environment's episode |
//! | `inspect` | what a component says of itself |

mod build;
mod cargo;
mod cases;
mod expect;
mod inspect;
mod scaffold;
mod script;
mod sdk;
mod source;
mod test;
mod toolchain;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::scaffold::{Template, scaffold};
use self::sdk::Language;
use self::source::PluginSource;
use crate::output::{print_result, printable_path};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a plugin's project, with its tests and a copy of the SDK
    New {
        /// The project's folder, which gives the plugin its name
        dir: PathBuf,
        /// The language to write it in
        #[arg(long, value_enum)]
        lang: Language,
        /// Start an environment of several turns, and not a reward
        #[arg(long)]
        environment: bool,
    },
    /// Build a plugin into a .wasm component
    Build {
        /// A project's folder, one .py, .js or .mjs file, or a .wasm module to wrap
        #[arg(default_value = ".")]
        source: PathBuf,
        /// Where to write it [default: NAME.wasm, in the project or beside the file]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Run a plugin's cases in the sandbox, building it first if it has changed
    Test(test::Args),
    /// Show a component's exports, needs and hash
    Inspect(inspect::Args),
}

pub fn execute(command: Command) -> Result<()> {
    match command {
        Command::New { dir, lang, environment: false } => new(&dir, lang, Template::Reward),
        Command::New { dir, lang, environment: true } => new(&dir, lang, Template::Environment),
        Command::Build { source, out } => build(&source, out),
        Command::Test(args) => test::execute(args),
        Command::Inspect(args) => inspect::execute(args),
    }
}

fn new(dir: &Path, language: Language, template: Template) -> Result<()> {
    for file in scaffold(dir, language, template)? {
        print_result(&format!("wrote {}", printable_path(&file)))?;
    }
    let dir = printable_path(dir);
    let unit_tests = language.test_command();
    Ok(print_result(&format!(
        "In {dir}, `{unit_tests}` runs the unit tests, and `engine plugin test` builds it and runs its cases"
    ))?)
}

fn build(source: &Path, out: Option<PathBuf>) -> Result<()> {
    let source = PluginSource::open(source)?;
    let out = match out {
        Some(out) => out,
        None => source.component()?,
    };
    build::build(&source, &out)?;
    Ok(print_result(&format!("wrote {}", printable_path(&out)))?)
}
