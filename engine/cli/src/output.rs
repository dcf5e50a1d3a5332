//! Results go to standard output, and progress and warnings to standard error.

use std::io::{self, Write};
use std::path::Path;

use rollout_engine::{printable, printable_lines};

/// Writes to standard error, with nothing that could steer a terminal.
/// Unlike `eprintln!`, it does not panic when that is closed.
pub fn report(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable_lines(text));
}

/// Reports a line from the library, which may quote a setting.
pub fn note(text: &str) {
    report(&printable(text));
}

/// Writes a command's result, as text or JSON, with nothing that could steer a terminal.
pub fn print_result(text: &str) -> io::Result<()> {
    print_verbatim(&printable_lines(text))
}

/// A reader that has gone, such as `head`, is no fault.
pub fn print_verbatim(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
