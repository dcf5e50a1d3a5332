//! The parts that pages share. Each function here takes plain text and escapes it, unless its parameter is `html`.

use std::fmt::{self, Display};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::estimate::RecordedEstimate;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("search.js");
pub(super) const ABSENT: &str = "–";

/// The policy allows this one style sheet, this one script and nothing else, in case some text should ever escape `escape`.
pub(super) fn document<Body: Display>(title: &str, html: Body) -> impl Display + use<Body> {
    let style = with_plain_line_ends(STYLE);
    let title = escape(title);
    let [style_hash, script_hash] =
        [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(with_plain_line_ends(text))));
    fmt::from_fn(move |page| {
        write!(
            page,
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head>
<body>{html}</body></html>
"#
        )
    })
}

pub(super) fn script() -> String {
    wrap("script", "", &with_plain_line_ends(SCRIPT))
}

/// As a browser hashes it.
fn with_plain_line_ends(text: &str) -> String {
    text.replace('\r', "")
}

/// For text and for quoted attributes. Characters that would be invisible, or turn the text around, are spelt out.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\n' | '\t' => escaped.push(character),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => escaped.extend(character.escape_default()),
            _ if character.is_control() => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}

pub(super) fn element(tag: &str, class: &str, text: &str) -> String {
    wrap(tag, class, &escape(text))
}

pub(super) fn wrap(tag: &str, class: &str, html: &str) -> String {
    if class.is_empty() {
        format!("<{tag}>{html}</{tag}>")
    } else {
        format!(r#"<{tag} class="{class}">{html}</{tag}>"#)
    }
}

/// How a folded section starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fold {
    Open,
    Closed,
}

pub(super) fn fold(summary: &str, start: Fold, html: &str) -> String {
    format!(
        "<details{}>{}{html}</details>",
        if start == Fold::Open { " open" } else { "" },
        element("summary", "", summary)
    )
}

/// The first row is the header.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let row = |(index, cells): (usize, &Vec<String>)| {
        let cells = cells.iter().map(|cell| element(if index == 0 { "th" } else { "td" }, "", &shorten(cell, 300)));
        wrap("tr", "", &cells.collect::<String>())
    };
    wrap("div", "table", &wrap("table", "", &rows.iter().enumerate().map(row).collect::<String>()))
}

/// Leaves out the middle, since an answer tends to come last.
pub(super) fn shorten(text: &str, most: usize) -> String {
    let count = text.chars().count();
    if count <= most {
        return text.to_owned();
    }
    let head: String = text.chars().take(most / 2).collect();
    let tail: String = text.chars().skip(count - most / 2).collect();
    if most < 200 {
        format!("{head}…{tail}")
    } else {
        format!("{head} [… {} characters …] {tail}", count - most / 2 * 2)
    }
}

pub(super) fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0.000".to_owned(),
        0.001..100.0 => format!("{value:.3}"),
        100.0..1e6 => format!("{value:.1}"),
        _ => format!("{value:.1e}"),
    }
}

pub(super) fn optional(value: Option<f64>) -> String {
    value.map_or(ABSENT.into(), number)
}

pub(super) fn signed(value: f64) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, number(value))
}

pub(super) fn with_interval(estimate: Option<RecordedEstimate>) -> String {
    match estimate {
        Some(RecordedEstimate { mean, interval: Some((low, high)) }) => {
            format!("{} [{}, {}]", number(mean), number(low), number(high))
        }
        _ => optional(estimate.map(|estimate| estimate.mean)),
    }
}

pub(super) fn duration(seconds: Option<f64>) -> String {
    match seconds {
        None => ABSENT.into(),
        Some(seconds @ ..120.0) => format!("{seconds:.0} s"),
        Some(seconds @ ..7200.0) => format!("{:.1} min", seconds / 60.0),
        Some(seconds) => format!("{:.1} h", seconds / 3600.0),
    }
}
