//! Replies with the creases that the request lists.

use creases::request::{creases, working};

/// Without the working, a small model learns each training task's coordinates by heart.
pub fn reply(request: &str) -> Option<String> {
    let folds: Vec<String> = creases(request)?.iter().map(ToString::to_string).collect();
    let mut lines = working(request);
    lines.push(format!("<folds>[{}]</folds>", folds.join(", ")));
    Some(lines.join("\n"))
}
