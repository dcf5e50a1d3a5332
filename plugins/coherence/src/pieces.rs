//! Cuts a text into sentences, and those into pieces that fit the models.

/// Two pieces and the special tokens fit a claim's 512 tokens, and one fits an embedding's 256.
pub const MAX_PIECE: usize = 245;
/// Past this, neighbours share a piece, which bounds the pairs to compare.
const MAX_SENTENCES: usize = 512;
const ABBREVIATIONS: [&str; 10] = ["mr", "mrs", "ms", "dr", "prof", "st", "mt", "vs", "e.g", "i.e"];

/// The most tokens that a tokenizer can make of this text.
pub fn size(text: &str) -> usize {
    text.chars().map(char_size).sum()
}

fn char_size(c: char) -> usize {
    match c {
        // Normalisation spells these out, in up to 18 characters.
        '¼'..='¾' | '\u{2100}'..='\u{24ff}' | '\u{2a0c}' | '\u{3200}'..='\u{33ff}' | '\u{fb00}'..='\u{feff}' => 18,
        _ => c.len_utf8(),
    }
}

pub fn cut(text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    for line in without_markup(text).lines() {
        for sentence in sentences(line) {
            let mut rest = sentence.as_str();
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(fitting_end(rest));
                pieces.push(piece.trim().to_owned());
                rest = after;
            }
        }
    }
    pieces.retain(|piece| piece.contains(char::is_alphanumeric));
    if pieces.len() > MAX_SENTENCES { packed(pieces) } else { pieces }
}

/// Leaves nothing that a tokenizer would read as its own marker, such as `</s>` or `[SEP]`.
fn without_markup(text: &str) -> String {
    let mut parts = text.split('<');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || "/|_".contains(c));
        match part.split_once('>').filter(|(name, _)| is_name(name)) {
            Some((_, after)) => plain.extend([" ", after]),
            None => plain.extend(["< ", part]),
        }
    }
    plain.replace('[', "(").replace(']', ")").replace("**", "")
}

fn sentences(line: &str) -> Vec<String> {
    let mut words = line.split_whitespace().flat_map(|word| word.split_inclusive(['。', '！', '？'])).peekable();
    if let Some(bullet) = words.next_if(|word| is_bullet(word))
        && words.peek().is_none()
    {
        return vec![bullet.into()];
    }
    let mut sentences = vec![String::new()];
    for word in words {
        sentences.last_mut().into_iter().for_each(|sentence| sentence.extend([word, " "]));
        if ends_sentence(word) {
            sentences.push(String::new());
        }
    }
    sentences
}

fn is_bullet(word: &str) -> bool {
    let is_number = |number: &str| number.len() <= 2 && number.parse::<u8>().is_ok();
    word.chars().all(|c| "-*•#>".contains(c)) || word.strip_suffix(['.', ')']).is_some_and(is_number)
}

fn ends_sentence(word: &str) -> bool {
    let word = word.trim_matches(['"', '\'', '“', '”', '’', '(', ')']);
    let Some(stem) = word.strip_suffix('.') else {
        return word.ends_with(['!', '?', '。', '！', '？']);
    };
    let is_initials = stem.split('.').all(|part| part.len() == 1 && part.starts_with(char::is_uppercase));
    !is_initials && !ABBREVIATIONS.iter().any(|short| stem.eq_ignore_ascii_case(short))
}

/// Where the first piece ends: after a clause if it can, else after a word, else wherever it is full.
fn fitting_end(text: &str) -> usize {
    let mut used = 0;
    let Some((full, _)) = text.char_indices().find(|&(_, c)| {
        used += char_size(c);
        used > MAX_PIECE
    }) else {
        return text.len();
    };
    let after = |mark: &str| text[..full].rfind(mark).map(|at| at + mark.len()).filter(|&end| end > full / 3);
    ["; ", ": ", ", ", " "].into_iter().find_map(after).unwrap_or(full)
}

fn packed(pieces: Vec<String>) -> Vec<String> {
    let mut packs = Vec::<String>::new();
    let mut used = 0;
    for piece in pieces {
        used += size(&piece) + 1;
        match packs.last_mut().filter(|_| used <= MAX_PIECE) {
            Some(pack) => pack.extend([" ", &piece]),
            None => {
                used = size(&piece);
                packs.push(piece);
            }
        }
    }
    packs
}
