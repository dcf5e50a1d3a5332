//! Keeps keys out of text from a server, which may repeat a request's headers.

use rollout_sandbox::printable;

const PLACEHOLDER: &str = "[key]";
const MAX_MESSAGE_CHARS: usize = 400;
/// A message is searched only this far, since the rest would be cut off anyway.
const MAX_SEARCHED_BYTES: usize = 16 * MAX_MESSAGE_CHARS;
/// A server may repeat only part of a key. In a message, a part of this length is hidden too.
const SHORTEST_PART: usize = 8;

/// It has no `Debug`, so that it cannot be printed by mistake.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    /// `secret` must not be empty.
    pub fn add(&mut self, secret: &str) {
        self.secrets.push(secret.to_owned());
        if secret.contains('/') {
            // JSON may escape a slash.
            self.secrets.push(secret.replace('/', "\\/"));
        }
    }

    /// For a body that is used as data. Only whole secrets are hidden, since a part of one may be an ordinary word.
    pub fn body(&self, body: &str) -> String {
        self.secrets.iter().fold(body.to_owned(), |body, secret| body.replace(secret, PLACEHOLDER))
    }

    /// The same, for a body that may not be text.
    pub fn bytes(&self, mut body: Vec<u8>) -> Vec<u8> {
        for secret in &self.secrets {
            let mut hidden = Vec::with_capacity(body.len());
            // A secret is text, so it lies within one run of valid UTF-8.
            for chunk in body.utf8_chunks() {
                hidden.extend_from_slice(chunk.valid().replace(secret, PLACEHOLDER).as_bytes());
                hidden.extend_from_slice(chunk.invalid());
            }
            body = hidden;
        }
        body
    }

    /// For the user to read: without any long part of a secret, short, and fit for a terminal.
    pub fn message(&self, message: &str) -> String {
        let message = self.body(message);
        let shown = self.without_parts(&message[..message.floor_char_boundary(MAX_SEARCHED_BYTES)]);
        printable(&shown.chars().take(MAX_MESSAGE_CHARS).collect::<String>())
    }

    /// Without any long part of a secret, as in a server's "incorrect key: sk-abcdefgh****".
    pub fn without_parts(&self, message: &str) -> String {
        let mut is_secret = vec![false; message.len()];
        for (at, window) in message.as_bytes().windows(SHORTEST_PART).enumerate() {
            if self
                .secrets
                .iter()
                .flat_map(|secret| secret.as_bytes().windows(SHORTEST_PART))
                .any(|part| part == window)
            {
                is_secret[at..at + SHORTEST_PART].fill(true);
            }
        }
        let mut shown = String::new();
        for (at, character) in message.char_indices() {
            if !is_secret[at] {
                shown.push(character);
            } else if at == 0 || !is_secret[at - 1] {
                shown.push_str(PLACEHOLDER);
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_loses_only_whole_secrets_and_a_message_their_parts_too() {
        let mut redactor = Redactor::default();
        redactor.add("no/key-required");
        redactor.add("pin7");
        let text = r"no/key-required, no\/key-required, pin7, required";
        assert_eq!(redactor.body(text), "[key], [key], [key], required");
        assert_eq!(redactor.bytes(b"\xffpin7\xfe\0pin".to_vec()), b"\xff[key]\xfe\0pin");
        assert_eq!(redactor.message(text), "[key], [key], [key], [key]");
    }
}
