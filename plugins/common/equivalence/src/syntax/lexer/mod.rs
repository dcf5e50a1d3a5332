//! Splits a text into tokens, and drops what only sets its look.

mod letters;

use super::names::{self, CLOSE_SET, Command, NEW_ROW, OPEN_SET};
use super::{Commas, Dialect, Token, numeral};
use crate::{Error, Result};

const SPELLED_OUT: [(&str, &str); 26] = [
    ("<=", "≤"),
    (">=", "≥"),
    ("\\not=", "≠"),
    ("\\not\\in", "∉"),
    ("\\forall", " for all "),
    ("+/-", "±"),
    ("\\mathbb{R}", "ℝ"),
    ("\\mathbb R", "ℝ"),
    ("\\mathbf{R}", "ℝ"),
    ("\\mathbb{Z}", "ℤ"),
    ("\\mathbb Z", "ℤ"),
    ("\\mathbf{Z}", "ℤ"),
    ("\\left.", ""),
    ("\\right.", ""),
    ("½", "\\frac{1}{2}"),
    ("⅓", "\\frac{1}{3}"),
    ("⅔", "\\frac{2}{3}"),
    ("¼", "\\frac{1}{4}"),
    ("¾", "\\frac{3}{4}"),
    ("∛", "√[3]"),
    ("℃", "°C"),
    ("¢", "\\text{ cents}"),
    ("np.", ""),
    ("math.", ""),
    ("a.m.", "\\text{am}"),
    ("p.m.", "\\text{pm}"),
];
const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻";
/// These begin as a known command does.
const UNREAD_COMMANDS: [&str; 6] = ["int", "inf", "cdots", "neg", "leftarrow", "rightarrow"];

/// What an open brace began.
#[derive(PartialEq)]
enum Brace {
    Group,
    /// The argument of a style. Its braces group nothing, and make no token.
    Style,
    Text,
}

struct Lexer<'a> {
    rest: &'a str,
    dialect: Dialect,
    tokens: Vec<Token>,
    braces: Vec<Brace>,
    open_brackets: usize,
    /// Whether `&` only aligns, and parts no cells.
    is_aligned: bool,
    after_space: bool,
}

pub fn tokens(text: &str, dialect: Dialect) -> Result<Vec<Token>> {
    let mut text: String = text.chars().map(names::usual).collect();
    // Text that was escaped once too often has only doubled backslashes.
    if text.contains("\\\\") && !text.replace("\\\\", "").contains('\\') {
        text = text.replace("\\\\", "\\");
    }
    for (spelling, usual) in SPELLED_OUT {
        if text.contains(spelling) {
            text = text.replace(spelling, usual);
        }
    }
    let mut lexer = Lexer {
        rest: &text,
        dialect,
        tokens: Vec::new(),
        braces: Vec::new(),
        open_brackets: 0,
        is_aligned: false,
        after_space: false,
    };
    while let Some(first) = lexer.rest.chars().next() {
        let count = lexer.tokens.len();
        lexer.read(first)?;
        lexer.after_space = lexer.tokens.len() == count;
    }
    Ok(lexer.tokens)
}

impl<'a> Lexer<'a> {
    fn read(&mut self, first: char) -> Result<()> {
        let after = &self.rest[first.len_utf8()..];
        match first {
            _ if first.is_ascii_digit() || first == '.' && after.starts_with(|c: char| c.is_ascii_digit()) => {
                // (2,500) is a point.
                let commas = if self.open_brackets > 0 { Commas::Separate } else { self.dialect.commas };
                let numeral = numeral::take(&mut self.rest, Dialect { commas, ..self.dialect });
                self.tokens.push(Token::Number(numeral));
            }
            _ if SUPERSCRIPTS.contains(first) => self.superscript(),
            _ if first.is_ascii_alphabetic() => self.letters(),
            _ if first.is_alphabetic() && !names::is_variable(first) && !"ℝℤ".contains(first) => {
                self.foreign_word()
            }
            '\\' => {
                self.rest = after;
                self.command()?;
            }
            _ => {
                self.rest = after;
                self.character(first);
            }
        }
        Ok(())
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn eat(&mut self, prefix: char) -> bool {
        self.rest.strip_prefix(prefix).map(|after| self.rest = after).is_some()
    }

    fn character(&mut self, character: char) {
        let follows_value =
            matches!(self.tokens.last(), Some(Token::Number(_) | Token::Letter(_) | Token::Symbol(')')));
        match character {
            '$' | '€' | '£' | '¥' | '₹' | '~' | '`' | '"' => {}
            '&' if self.is_aligned => {}
            _ if character.is_whitespace() => {}
            _ if names::is_variable(character) || "∠△".contains(character) => self.letter(character),
            // Python's power, or else Markdown's bold.
            '*' if self.eat('*') => {
                let precedes_value = self.rest.starts_with(|c: char| c.is_alphanumeric() || c == '(' || c == '-');
                if follows_value && precedes_value && !self.after_space {
                    self.symbol('^');
                }
            }
            // In 5!=120, it is a factorial.
            '!' if (self.after_space || matches!(self.tokens.last(), Some(Token::Letter(_)))) && self.eat('=') => {
                self.symbol('≠');
            }
            '{' => {
                self.braces.push(Brace::Group);
                self.symbol('{');
            }
            '}' => {
                if self.braces.pop().is_none_or(|brace| brace == Brace::Group) {
                    self.symbol('}');
                }
            }
            _ => self.symbol(character),
        }
    }

    fn symbol(&mut self, symbol: char) {
        match symbol {
            '(' | '[' | '⟨' | OPEN_SET => self.open_brackets += 1,
            ')' | ']' | '⟩' | CLOSE_SET => self.open_brackets = self.open_brackets.saturating_sub(1),
            _ => {}
        }
        self.tokens.push(Token::Symbol(symbol));
    }

    fn superscript(&mut self) {
        let raised = self.take_while(|c| SUPERSCRIPTS.contains(c));
        let digit = |raised| SUPERSCRIPTS.chars().zip('0'..='9').find(|(c, _)| *c == raised).map(|(_, digit)| digit);
        self.symbol('^');
        if raised.starts_with('⁻') {
            self.symbol('-');
        }
        self.tokens.push(Token::Number(raised.chars().filter_map(digit).collect()));
    }

    fn command(&mut self) -> Result<()> {
        let start = self.rest;
        let name = self.take_while(|c| c.is_ascii_alphabetic());
        match name {
            "" => return self.escape(),
            "begin" | "end" => return self.environment(name),
            "color" | "textcolor" => {
                self.raw_argument()?;
                self.open_argument(Brace::Style);
                return Ok(());
            }
            "vec" | "overrightarrow" if self.named_by_points('→') => return Ok(()),
            // A segment, whose length is the same from either end.
            "overline" if self.rest.starts_with('{') && self.rest[1..].starts_with(char::is_uppercase) => return Ok(()),
            _ if let Some(accent) = names::accent(name) => return self.accented(accent),
            _ if UNREAD_COMMANDS.contains(&name) => return Err(Error::NotAFormula),
            _ => {}
        }
        // Some data sets have lost their spaces, as in \sinx.
        let mut lengths = (name.len().saturating_sub(2).max(2)..=name.len()).rev();
        let known = lengths.find_map(|length| Some((names::command(&name[..length])?, length)));
        let (command, length) = known.ok_or(Error::NotAFormula)?;
        self.rest = &start[length..];
        match command {
            Command::Token(Token::Symbol(symbol)) => self.symbol(symbol),
            Command::Token(Token::Letter(letter)) => self.letter(letter),
            Command::Token(token) => self.tokens.push(token),
            Command::Style if name == "left" || name == "right" => {}
            Command::Style => self.open_argument(Brace::Style),
            Command::TextStyle => self.open_argument(Brace::Text),
        }
        Ok(())
    }

    fn open_argument(&mut self, brace: Brace) {
        self.rest = self.rest.trim_start();
        if self.eat('{') {
            self.braces.push(brace);
        }
    }

    fn escape(&mut self) -> Result<()> {
        let mut characters = self.rest.chars();
        let escaped = characters.next();
        self.rest = characters.as_str();
        match escaped {
            Some('{') => self.symbol(OPEN_SET),
            Some('}') => self.symbol(CLOSE_SET),
            Some('\\') => {
                self.symbol(NEW_ROW);
                // The gap after the row, as in \\[4pt].
                let gap = self.rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
                if let Some((_, after)) =
                    gap.filter(|(gap, _)| ["pt", "em", "ex", "mm"].iter().any(|unit| gap.ends_with(unit)))
                {
                    self.rest = after;
                }
            }
            Some(symbol @ ('%' | '|')) => self.symbol(symbol),
            None | Some(' ' | '\n' | ',' | ';' | ':' | '!' | '$' | '(' | ')' | '[' | ']') => {}
            Some(_) => return Err(Error::NotAFormula),
        }
        Ok(())
    }

    fn environment(&mut self, command: &str) -> Result<()> {
        let name = self.raw_argument()?;
        self.is_aligned = command == "begin" && name.starts_with("align");
        let name = if self.is_aligned { "cases" } else { name };
        if command == "begin" && name == "array" {
            self.raw_argument()?;
        }
        self.tokens.push(if command == "begin" { Token::Begin(name.into()) } else { Token::End });
        Ok(())
    }

    fn raw_argument(&mut self) -> Result<&'a str> {
        let inside = self.rest.trim_start().strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let argument;
        (argument, self.rest) = inside.ok_or(Error::NotAFormula)?;
        Ok(argument)
    }
}
