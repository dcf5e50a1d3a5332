//! Values as Python writes them, where minijinja writes them otherwise and so would change the tokens.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, Value};

use super::invalid;

pub(super) fn install(environment: &mut Environment) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // Templates test `tools` and a call's arguments with these.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::String | ValueKind::Undefined)
    });
    environment.add_filter("tojson", to_json);
    environment.add_filter("string", to_str);
    environment.set_formatter(|output, _, value| Ok(output.write_str(&to_str(value)?)?));
}

/// `str`.
fn to_str(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Number | ValueKind::Seq | ValueKind::Map => Notation::one_line(repr).write(value, 0),
        _ => Ok(value.to_string()),
    }
}

/// `json.dumps`. The stock filter escapes `<`, `&` and `'` for HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let mut notation = Notation::one_line(json);
    notation.quotes_keys = true;
    notation.sorts_keys = options.get::<Option<bool>>("sort_keys")? == Some(true);
    notation.indent = options.get("indent")?;
    if notation.indent.is_some() {
        notation.comma = ",".into();
    }
    if let Some(separators) = options.get::<Option<Value>>("separators")? {
        notation.comma = separators.get_item_by_index(0)?.to_string();
        notation.colon = separators.get_item_by_index(1)?.to_string();
    }
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson(ensure_ascii=true) is not supported"));
    }
    options.assert_all_used()?;
    notation.write(value, 0)
}

/// `repr` and JSON have the same lists, dictionaries and floats.
struct Notation {
    /// Writes any other value.
    scalar: fn(&Value) -> Result<String, Error>,
    comma: String,
    colon: String,
    indent: Option<usize>,
    sorts_keys: bool,
    quotes_keys: bool,
}

impl Notation {
    fn one_line(scalar: fn(&Value) -> Result<String, Error>) -> Self {
        Self { scalar, comma: ", ".into(), colon: ": ".into(), indent: None, sorts_keys: false, quotes_keys: false }
    }

    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        /// A namespace can hold itself.
        const MAX_DEPTH: usize = 200;
        match value.kind() {
            _ if depth > MAX_DEPTH => Err(invalid("a value is nested too deeply to be written")),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.write(&item, depth + 1));
                Ok(format!("[{}]", self.join(&items.collect::<Result<Vec<_>, _>>()?, depth)))
            }
            ValueKind::Map => {
                let mut keys = Vec::from_iter(value.try_iter()?);
                if self.sorts_keys {
                    keys.sort();
                }
                let entries = keys.iter().map(|key| self.entry(key, &value.get_item(key)?, depth + 1));
                Ok(format!("{{{}}}", self.join(&entries.collect::<Result<Vec<_>, _>>()?, depth)))
            }
            ValueKind::Number if !value.is_integer() => Ok(float(f64::try_from(value.clone())?)),
            _ => (self.scalar)(value),
        }
    }

    fn entry(&self, key: &Value, value: &Value, depth: usize) -> Result<String, Error> {
        let mut written = self.write(key, depth)?;
        if self.quotes_keys && key.as_str().is_none() {
            written = format!("\"{written}\"");
        }
        Ok(written + &self.colon + &self.write(value, depth)?)
    }

    fn join(&self, items: &[String], depth: usize) -> String {
        let Some(width) = self.indent.filter(|_| !items.is_empty()) else { return items.join(&self.comma) };
        let line = |depth: usize| format!("\n{}", " ".repeat(width * depth));
        let between = format!("{}{}", self.comma, line(depth + 1));
        format!("{}{}{}", line(depth + 1), items.join(&between), line(depth))
    }
}

fn json(value: &Value) -> Result<String, Error> {
    serde_json::to_string(value).map_err(invalid)
}

fn repr(value: &Value) -> Result<String, Error> {
    Ok(format!("{value:?}"))
}

/// Rust changes to an exponent where Python does, but Python gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(digits) => format!("{mantissa}e-{digits:0>2}"),
        None => format!("{mantissa}e+{exponent:0>2}"),
    }
}
