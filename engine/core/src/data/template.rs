//! `prompt_template`: Jinja over a row's columns.

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use serde_json::Value;

use super::rows::nulls::remove_nulls;
use super::rows::row::same_name;
use crate::types::JsonObject;
use crate::{Error, Result};

const NAME: &str = "prompt_template";
/// All the columns, for those whose names Jinja cannot spell.
const ROW: &str = "row";

pub(super) struct PromptTemplate {
    environment: Environment<'static>,
    /// The names that it reads.
    columns: Vec<String>,
}

impl PromptTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let unreadable = |error: minijinja::Error| {
            Error::bad_setting(format!("`{NAME}` cannot be read: {error}")).with_setting(NAME)
        };
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        // Only then does an error name what is undefined.
        environment.set_debug(true);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_test("none", |value: &minijinja::Value| value.is_none() || value.is_undefined());
        environment.add_template_owned(NAME, source.to_owned()).map_err(unreadable)?;
        let columns = Vec::from_iter(environment.get_template(NAME).map_err(unreadable)?.undeclared_variables(false));
        if columns.is_empty() {
            return Err(Error::bad_setting(format!(
                "`{NAME}` reads no column, so every row would get the same prompt. Write a column as {{{{ question }}}}"
            ))
            .with_setting(NAME));
        }
        Ok(Self { environment, columns })
    }

    /// The result for this text, if the template reads one column and shows it whole.
    #[cfg(feature = "train")]
    pub fn fill(&self, text: &str) -> Option<String> {
        let [only] = &self.columns[..] else { return None };
        let filled = self.render(&JsonObject::from_iter([(only.clone(), text.into())])).ok()?;
        filled.contains(text.trim()).then_some(filled)
    }

    pub fn render(&self, columns: &JsonObject) -> Result<String, String> {
        let variable = |name: &String| {
            let in_any_case = || columns.iter().find(|(key, _)| same_name(key, name)).map(|(_, value)| value);
            let value = match columns.get(name).or_else(in_any_case) {
                Some(value) => value.clone(),
                None if name == ROW => columns.clone().into(),
                None => return None,
            };
            Some((name.clone(), value))
        };
        let mut variables: Value = self.columns.iter().filter_map(variable).collect();
        // A table writes a missing value as null, which Jinja would print as "None".
        remove_nulls(&mut variables, &[]);
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(Serde(&variables)));
        rendered.map_err(|error| {
            if error.kind() != ErrorKind::UndefinedError {
                return format!("`{NAME}` fails on this row: {error}");
            }
            let filled: Vec<&String> = columns.iter().filter(|(_, it)| !it.is_null()).map(|(name, _)| name).collect();
            let cause = error.detail().unwrap_or("a column is undefined");
            format!("in `{NAME}`, {cause}. This row has the columns {filled:?}")
        })
    }
}
