//! Calls in Python's notation: `[f(x=1), g(y="a")]`. Each argument has a keyword, and is a literal.

use serde_json::{Map, Number, Value};

use super::{Call, Read};

/// Of lists and dictionaries within each other. It bounds the stack.
const MAX_DEPTH: usize = 64;

pub(super) fn list(text: &str) -> Option<Read<'_>> {
    let mut parser = Parser(text);
    parser.take("[")?;
    let calls = parser.items("]", Parser::call)?;
    (!calls.is_empty()).then_some((calls, parser.0))
}

/// One call, with no brackets around it.
pub(super) fn single(text: &str) -> Option<Read<'_>> {
    let mut parser = Parser(text);
    let call = parser.call()?;
    Some((vec![call], parser.0))
}

/// The value that is all of `text`.
pub(super) fn literal(text: &str) -> Option<Value> {
    let mut parser = Parser(text);
    let value = parser.value(0)?;
    parser.0.trim().is_empty().then_some(value)
}

/// Holds the text that is still to be read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn call(&mut self) -> Option<Call> {
        let name = self.word()?.to_owned();
        self.0 = self.0.strip_prefix('(')?;
        let arguments = self.items(")", |parser| {
            let keyword = parser.word()?.to_owned();
            parser.take("=")?;
            Some((keyword, parser.value(0)?))
        })?;
        Some(Call { name, arguments: Map::from_iter(arguments), id: None })
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        let inner = |parser: &mut Self| parser.value(depth + 1);
        if self.take("[").is_some() {
            return self.items("]", inner).map(Value::Array);
        }
        if self.take("(").is_some() {
            let inside = self.0;
            let mut items = self.items(")", inner)?;
            let has_last_comma = inside[..inside.len() - self.0.len() - 1].trim_end().ends_with(',');
            return if items.len() == 1 && !has_last_comma { items.pop() } else { Some(items.into()) };
        }
        if self.take("{").is_some() {
            let entries = self.items("}", |parser| {
                let key = parser.string()?;
                parser.take(":")?;
                Some((key, inner(parser)?))
            })?;
            return Some(Map::from_iter(entries).into());
        }
        if self.0.trim_start().trim_start_matches('r').starts_with(['"', '\'']) {
            return self.string().map(Value::String);
        }
        // Models mix in JSON's constants.
        match self.word()? {
            "True" | "true" => Some(true.into()),
            "False" | "false" => Some(false.into()),
            "None" | "null" => Some(Value::Null),
            word => number(word).map(Value::Number),
        }
    }

    /// Items with commas between them, and perhaps after the last, up to and with `close`.
    fn items<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while self.take(close).is_none() {
            items.push(item(self)?);
            if self.take(",").is_none() {
                self.take(close)?;
                break;
            }
        }
        Some(items)
    }

    fn string(&mut self) -> Option<String> {
        let is_raw = self.take("r").is_some();
        let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| self.take(quote).is_some())?;
        let mut text = String::new();
        while !self.0.starts_with(quote) {
            match self.letter()? {
                '\\' if is_raw => text.extend(['\\', self.letter()?]),
                '\\' => self.escape(&mut text)?,
                letter => text.push(letter),
            }
        }
        self.0 = &self.0[quote.len()..];
        Some(text)
    }

    /// What follows a backslash.
    fn escape(&mut self, text: &mut String) -> Option<()> {
        match self.letter()? {
            '\n' => {}
            'n' => text.push('\n'),
            'r' => text.push('\r'),
            't' => text.push('\t'),
            'a' => text.push('\x07'),
            'b' => text.push('\x08'),
            'v' => text.push('\x0b'),
            'f' => text.push('\x0c'),
            'x' => text.push(self.code_point(2)?),
            'u' => text.push(self.code_point(4)?),
            'U' => text.push(self.code_point(8)?),
            // Octal and named escapes are not read, and must not pass as other text.
            '0'..='7' | 'N' => return None,
            letter @ ('\\' | '\'' | '"') => text.push(letter),
            letter => text.extend(['\\', letter]),
        }
        Some(())
    }

    fn code_point(&mut self, digits: usize) -> Option<char> {
        let (hex, rest) = self.0.split_at_checked(digits)?;
        self.0 = rest;
        char::from_u32(u32::from_str_radix(hex, 16).ok()?)
    }

    /// A name or a number. Tools' names may have dots and hyphens.
    fn word(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(|letter: char| letter.is_alphanumeric() || "_.-+".contains(letter));
        Some(&text[..text.len() - self.0.len()]).filter(|word| !word.is_empty())
    }

    fn letter(&mut self) -> Option<char> {
        let letter = self.0.chars().next()?;
        self.0 = &self.0[letter.len_utf8()..];
        Some(letter)
    }

    fn take(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }
}

fn number(word: &str) -> Option<Number> {
    let digits = Some(word).filter(|word| !word.starts_with('_'))?.replace('_', "");
    match digits.parse() {
        Ok(integer) => Number::from_i128(integer),
        Err(_) => Number::from_f64(digits.parse().ok()?),
    }
}
