//! Text from users, plugins and models, made safe for a terminal.

use std::fmt::Write;

const BLACK_FLAG: char = '\u{1f3f4}';
/// The longest region code of a flag has six letters, and one more tag ends it.
const MAX_FLAG_TAGS: usize = 7;

/// Escapes the characters that steer a terminal, reorder a line or hide text, as in `\n` and `\u{202e}`.
pub fn printable(text: &str) -> String {
    escape(text, |character, output| output.extend(character.escape_default()))
}

/// The same for whole lines of output. Line feeds and tabs stay, and the escapes are JSON's, so JSON keeps its value.
pub fn printable_lines(text: &str) -> String {
    escape(text, |character, output| {
        if matches!(character, '\n' | '\t') {
            return output.push(character);
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(output, "\\u{unit:04x}");
        }
    })
}

fn escape(text: &str, write_escaped: impl Fn(char, &mut String)) -> String {
    let mut output = String::with_capacity(text.len());
    let mut flag_tags_left = 0;
    for character in text.chars() {
        // Tags spell the region of a flag such as Scotland's. Anywhere else they are hidden text.
        let is_in_flag = flag_tags_left > 0 && matches!(character, '\u{e0020}'..='\u{e007f}');
        flag_tags_left = match character {
            BLACK_FLAG => MAX_FLAG_TAGS,
            _ if is_in_flag => flag_tags_left - 1,
            _ => 0,
        };
        if character.is_control() || (is_invisible_format(character) && !is_in_flag) {
            write_escaped(character, &mut output);
        } else {
            output.push(character);
        }
    }
    output
}

/// Unicode's format characters and its line and paragraph separators, less those that scripts and emoji are spelt
/// with: the joiners U+200C and U+200D, and the signs of Arabic, Syriac, Kaithi, Mongolian and hieroglyphs.
fn is_invisible_format(character: char) -> bool {
    matches!(
        character,
        '\u{ad}'
            | '\u{61c}'
            | '\u{200b}'
            | '\u{200e}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}'
            | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e007f}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}\n\u{7f}\u{9b}\u{202e}\u{2066}\u{200f}\u{2028}\u{e0041}z";

    #[test]
    fn controls_are_escaped() {
        assert_eq!(printable(HOSTILE), r"a\u{1b}\n\u{7f}\u{9b}\u{202e}\u{2066}\u{200f}\u{2028}\u{e0041}z");
    }

    #[test]
    fn json_keeps_its_value() {
        let json = printable_lines(&serde_json::to_string(&format!("{HOSTILE}\\\u{85}")).unwrap());
        assert!(json.bytes().all(|byte| byte.is_ascii_graphic()), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), format!("{HOSTILE}\\\u{85}"));
    }

    #[test]
    fn scripts_and_emoji_stay_as_they_are() {
        let scotland = "\u{1f3f4}\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        for text in ["答案是 42", "שלום", "می\u{200c}شود", "हिन्दी", "👩\u{200d}🔬", "❤\u{fe0f}", scotland]
        {
            assert_eq!(printable(text), text);
            assert_eq!(printable_lines(text), text);
        }
    }
}
