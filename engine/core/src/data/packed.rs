//! Tasks as they wait in memory. As a tree of JSON values, a row of small objects takes 15 to 35 times its text.

use serde_json::{Number, Value};

use crate::types::{JsonObject, Message, Prompt, Task};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const UNSIGNED: u8 = 3;
const NEGATIVE: u8 = 4;
const FLOAT: u8 = 5;
const STRING: u8 = 6;
const ARRAY: u8 = 7;
const OBJECT: u8 = 8;

/// A task in one allocation, of about the size of its text. The bytes never leave the process.
///
/// They hold the id, the prompt, the level, `extra` and `data`, in that order. A value begins with its type's tag, and
/// a string, a list or an object with its length.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackedTask(Box<[u8]>);

impl PackedTask {
    pub fn new(task: &Task) -> Self {
        let mut writer = Writer(Vec::with_capacity(256));
        writer.string(&task.id);
        writer.prompt(&task.prompt);
        writer.value(&task.level.as_deref().into());
        writer.object(&task.extra);
        writer.object(&task.data);
        // A copy, since an allocator may leave a block that shrinks as large as it was.
        Self(writer.0.as_slice().into())
    }

    pub fn unpack(&self) -> Task {
        let mut reader = Reader(&self.0);
        let task = reader.task_without_data();
        task.with_data(reader.object())
    }

    /// All that decides what the model is given.
    #[cfg(feature = "train")]
    pub fn unpack_without_data(&self) -> Task {
        Reader(&self.0).task_without_data()
    }

    #[cfg(feature = "train")]
    pub fn id(&self) -> &str {
        Reader(&self.0).string()
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

struct Writer(Vec<u8>);

impl Writer {
    /// LEB128.
    fn integer(&mut self, mut integer: u64) {
        while integer >= 0x80 {
            self.0.push(integer as u8 | 0x80);
            integer >>= 7;
        }
        self.0.push(integer as u8);
    }

    fn string(&mut self, text: &str) {
        self.integer(text.len() as u64);
        self.0.extend_from_slice(text.as_bytes());
    }

    fn number(&mut self, number: &Number) {
        let (tag, bits) = match (number.as_u64(), number.as_i64()) {
            (Some(unsigned), _) => (UNSIGNED, unsigned),
            (None, Some(negative)) => (NEGATIVE, !negative as u64),
            // Round numbers end in zero bytes, which LEB128 leaves out once they come first.
            (None, None) => (FLOAT, number.as_f64().expect("it is no integer").to_bits().swap_bytes()),
        };
        self.0.push(tag);
        self.integer(bits);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.0.push(NULL),
            Value::Bool(false) => self.0.push(FALSE),
            Value::Bool(true) => self.0.push(TRUE),
            Value::Number(number) => self.number(number),
            Value::String(text) => {
                self.0.push(STRING);
                self.string(text);
            }
            Value::Array(items) => {
                self.0.push(ARRAY);
                self.integer(items.len() as u64);
                items.iter().for_each(|item| self.value(item));
            }
            Value::Object(fields) => {
                self.0.push(OBJECT);
                self.object(fields);
            }
        }
    }

    fn object(&mut self, fields: &JsonObject) {
        self.integer(fields.len() as u64);
        for (key, value) in fields {
            self.string(key);
            self.value(value);
        }
    }

    fn prompt(&mut self, prompt: &Prompt) {
        match prompt {
            Prompt::Text(text) => {
                self.0.push(STRING);
                self.string(text);
            }
            Prompt::Chat(messages) => {
                self.0.push(ARRAY);
                self.integer(messages.len() as u64);
                for message in messages {
                    self.string(&message.role);
                    self.string(&message.content);
                    self.object(&message.extra);
                }
            }
            _ => unreachable!("a prompt is a text or a chat"),
        }
    }
}

/// Lists and objects get just the room that they need, which is about half of what parsing JSON gives small ones.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }

    fn byte(&mut self) -> u8 {
        let [byte, rest @ ..] = self.0 else { unreachable!("only what was written is read") };
        self.0 = rest;
        *byte
    }

    fn integer(&mut self) -> u64 {
        let mut integer = 0;
        let mut shift = 0;
        loop {
            let byte = self.byte();
            integer |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return integer;
            }
            shift += 7;
        }
    }

    fn length(&mut self) -> usize {
        self.integer() as usize
    }

    fn string(&mut self) -> &'a str {
        let length = self.length();
        str::from_utf8(self.take(length)).expect("it was written from a string")
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> T) -> Vec<T> {
        let length = self.length();
        let mut items = Vec::with_capacity(length);
        items.extend((0..length).map(|_| item(self)));
        items
    }

    fn value(&mut self) -> Value {
        match self.byte() {
            NULL => Value::Null,
            FALSE => false.into(),
            TRUE => true.into(),
            UNSIGNED => self.integer().into(),
            NEGATIVE => (!self.integer() as i64).into(),
            FLOAT => f64::from_bits(self.integer().swap_bytes()).into(),
            STRING => self.string().into(),
            ARRAY => Value::Array(self.list(Self::value)),
            OBJECT => Value::Object(self.object()),
            tag => unreachable!("no value is written with the tag {tag}"),
        }
    }

    fn object(&mut self) -> JsonObject {
        let length = self.length();
        let mut fields = JsonObject::with_capacity(length);
        for _ in 0..length {
            fields.insert(self.string().to_owned(), self.value());
        }
        fields
    }

    fn message(&mut self) -> Message {
        let mut message = Message::new(self.string(), self.string());
        message.extra = self.object();
        message
    }

    fn task_without_data(&mut self) -> Task {
        let id = self.string();
        let prompt = match self.byte() {
            STRING => Prompt::Text(self.string().to_owned()),
            _ => Prompt::Chat(self.list(Self::message)),
        };
        let mut task = Task::new(id, prompt);
        task.level = self.value().as_str().map(str::to_owned);
        task.extra = self.object();
        task
    }
}

#[cfg(all(test, feature = "train"))]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let edges = vec![json!(null), json!(0), json!(-1), json!(127), json!(128), json!(u64::MAX), json!(i64::MIN)];
        let scalars = prop_oneof![
            proptest::sample::select(edges),
            proptest::sample::select(vec![0.0, -0.0, 1.0, f64::MAX]).prop_map(Value::from),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            ".{0,200}".prop_map(Value::from),
        ];
        scalars.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..4).prop_map(Value::from),
                vec((".{0,3}", inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    fn objects() -> impl Strategy<Value = JsonObject> {
        vec((".{0,3}", values()), 0..4).prop_map(JsonObject::from_iter)
    }

    fn tasks() -> impl Strategy<Value = Task> {
        let message = (".{0,5}", ".*", objects()).prop_map(|(role, content, extra)| {
            let mut message = Message::new(role, content);
            message.extra = extra;
            message
        });
        let prompts = prop_oneof![".*".prop_map(Prompt::Text), vec(message, 0..3).prop_map(Prompt::Chat)];
        let parts = (".*", prompts, proptest::option::of(".*"), objects(), objects());
        parts.prop_map(|(id, prompt, level, data, extra)| {
            let mut task = Task::new(id, prompt).with_data(data);
            task.level = level;
            task.extra = extra;
            task
        })
    }

    proptest! {
        /// Runs store hashes of the text, so the order of keys and the kind of each number count.
        #[test]
        fn a_task_comes_back_with_the_same_json_text(task in tasks()) {
            let packed = PackedTask::new(&task);
            prop_assert_eq!(serde_json::to_string(&packed.unpack())?, serde_json::to_string(&task)?);
            prop_assert_eq!(packed.id(), &task.id);
            prop_assert_eq!(packed.unpack_without_data(), task.with_data(JsonObject::new()));
        }
    }

    #[test]
    fn nested_columns_take_no_more_than_their_text() {
        let cases = Vec::from_iter((0..1000).map(|n| json!({"in": [n, -n, 0.5], "out": {"ok": true}})));
        let data = JsonObject::from_iter([("cases".to_owned(), cases.into())]);
        let text = serde_json::to_string(&data).unwrap();
        assert!(PackedTask::new(&Task::new("1", Prompt::Text("a".into())).with_data(data)).size() < text.len());
    }
}
