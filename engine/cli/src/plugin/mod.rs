//! `engine plugin`: start, build, test and inspect a plugin.

mod inspect;
mod test;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rollout_engine::internal::authoring::{self, Language, Sdks, Source, Template};
use rollout_engine::internal::printable;

use crate::{print_result, report};

const SDKS: Sdks = Sdks(include!(concat!(env!("OUT_DIR"), "/sdk_files.rs")));

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a plugin's project, with its tests and a copy of the SDK
    New {
        /// The project's folder, which gives the plugin its name
        dir: PathBuf,
        /// The language to write it in
        #[arg(long, value_enum)]
        lang: Lang,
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

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Lang {
    Rust,
    #[value(alias = "javascript")]
    Js,
    Python,
}

pub fn execute(command: Command) -> Result<()> {
    match command {
        Command::New { dir, lang, environment } => new(&dir, lang, environment),
        Command::Build { source, out } => {
            let source = Source::open(&source)?;
            let out = out.map_or_else(|| source.component(), Ok)?;
            build(&source, &out)?;
            Ok(print_result(&format!("wrote {}", shown(&out)))?)
        }
        Command::Test(args) => test::execute(args),
        Command::Inspect(args) => inspect::execute(args),
    }
}

fn new(dir: &Path, lang: Lang, environment: bool) -> Result<()> {
    let language = match lang {
        Lang::Rust => Language::Rust,
        Lang::Js => Language::Js,
        Lang::Python => Language::Python,
    };
    let template = if environment { Template::Environment } else { Template::Reward };
    for file in authoring::scaffold(SDKS, dir, language, template)? {
        print_result(&format!("wrote {}", shown(&file)))?;
    }
    let (dir, unit_tests) = (shown(dir), language.test_command());
    Ok(print_result(&format!(
        "In {dir}, `{unit_tests}` runs the unit tests, and `engine plugin test` builds it and runs its cases"
    ))?)
}

fn build(source: &Source, out: &Path) -> Result<()> {
    if let Some(warning) = authoring::build(SDKS, source, out)? {
        report(&format!("warning: {warning}"));
    }
    Ok(())
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn is_builtin(path: &Path) -> bool {
    path.to_string_lossy().starts_with("builtin:")
}
