//! Seeded rows of random shapes, written as JSONL, JSON and Parquet.

use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Map, Value, json};

use super::tasks;
use crate::support::Project;

const ROWS: usize = 12;
const TEXTS: [&str; 6] = ["a", "007", "één \"二\"\n", "null", "NaN", "[1]"];

enum Kind {
    Bool,
    Int,
    Float32,
    Float64,
    Text,
    /// Any value, stored as its text.
    Json,
    List(Box<Kind>),
    Struct(Vec<(String, Kind)>),
}

fn structure<const N: usize>(fields: [(&str, Kind); N]) -> Kind {
    Kind::Struct(fields.map(|(name, kind)| (name.to_owned(), kind)).into())
}

struct Draws(u64);

impl Draws {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    fn kind(&mut self, depth: usize) -> Kind {
        match self.below(if depth == 0 { 6 } else { 16 }) {
            0 => Kind::Bool,
            1 => Kind::Int,
            2 => Kind::Float32,
            3 => Kind::Float64,
            4 => Kind::Text,
            5 => Kind::Json,
            6..11 => Kind::List(self.kind(depth - 1).into()),
            _ => Kind::Struct((0..=self.below(3)).map(|n| (format!("k{n}"), self.kind(depth - 1))).collect()),
        }
    }

    /// Lists have nulls, and objects lack keys.
    fn value(&mut self, kind: &Kind) -> Value {
        match kind {
            Kind::Bool => (self.below(2) == 0).into(),
            Kind::Int => [i64::MIN, -1, 0, 7, i64::MAX][self.below(5)].into(),
            Kind::Float32 => (self.below(100_000) as f64 / 1000.0).into(),
            Kind::Float64 => (self.below(1000) as f64 / -7.0).into(),
            Kind::Text => TEXTS[self.below(TEXTS.len())].into(),
            Kind::Json => {
                let kind = self.kind(1);
                self.value(&kind)
            }
            Kind::List(item) => (0..self.below(4)).map(|_| self.maybe(item).unwrap_or_default()).collect(),
            Kind::Struct(fields) => fields
                .iter()
                .filter_map(|(name, kind)| Some((name.clone(), self.maybe(kind)?)))
                .collect::<Map<_, _>>()
                .into(),
        }
    }

    fn maybe(&mut self, kind: &Kind) -> Option<Value> {
        (self.below(4) > 0).then(|| self.value(kind))
    }

    fn chat(&mut self, arguments: &Kind) -> Value {
        let mut messages = vec![json!({"role": "user", "content": self.value(&Kind::Text)})];
        for _ in 0..self.below(3) {
            let mut reply = json!({"role": "assistant", "content": self.value(&Kind::Text)});
            if let Some(arguments) = self.maybe(arguments) {
                reply["tool_calls"] = json!([{"function": {"name": "f", "arguments": arguments}}]);
            }
            messages.extend([reply, json!({"role": "user", "content": "b", "name": self.value(&Kind::Text)})]);
        }
        messages.into()
    }
}

/// Everything is optional, as in Arrow.
fn declaration(name: &str, kind: &Kind) -> String {
    match kind {
        Kind::Bool => format!("optional boolean {name};"),
        Kind::Int => format!("optional int64 {name};"),
        Kind::Float32 => format!("optional float {name};"),
        Kind::Float64 => format!("optional double {name};"),
        Kind::Text => format!("optional binary {name} (STRING);"),
        Kind::Json => format!("optional binary {name} (JSON);"),
        Kind::List(item) => {
            format!("optional group {name} (LIST) {{ repeated group list {{ {} }} }}", declaration("element", item))
        }
        Kind::Struct(fields) => format!("optional group {name} {{ {} }}", declarations(fields)),
    }
}

fn declarations(fields: &[(String, Kind)]) -> String {
    fields.iter().map(|(name, kind)| declaration(name, kind)).collect()
}

#[derive(Clone, Copy, Default)]
struct Place {
    repetition: i16,
    definition: i16,
    lists: i16,
}

type Leaf = Vec<(Place, Option<Value>)>;

/// A value as the entries of its leaf columns.
fn shred(kind: &Kind, value: &Value, outer: Place) -> Vec<Leaf> {
    let place = Place { definition: outer.definition + i16::from(!value.is_null()), ..outer };
    match (kind, value) {
        (Kind::Struct(fields), _) => fields.iter().flat_map(|(name, kind)| shred(kind, &value[name], place)).collect(),
        (Kind::List(item), Value::Array(items)) if !items.is_empty() => {
            let lists = place.lists + 1;
            let inner = |index| Place {
                repetition: if index == 0 { place.repetition } else { lists },
                definition: place.definition + 1,
                lists,
            };
            join(items.iter().enumerate().map(|(index, value)| shred(item, value, inner(index))))
        }
        (Kind::List(item), _) => shred(item, &Value::Null, place),
        (_, Value::Null) => vec![vec![(place, None)]],
        (Kind::Json, _) => vec![vec![(place, Some(value.to_string().into()))]],
        _ => vec![vec![(place, Some(value.clone()))]],
    }
}

fn join(parts: impl Iterator<Item = Vec<Leaf>>) -> Vec<Leaf> {
    parts.reduce(|all, part| all.into_iter().zip(part).map(|(all, part)| [all, part].concat()).collect()).unwrap()
}

fn write_leaf(writer: &mut ColumnWriter, leaf: &Leaf) {
    let definition: Vec<i16> = leaf.iter().map(|(place, _)| place.definition).collect();
    let repetition: Vec<i16> = leaf.iter().map(|(place, _)| place.repetition).collect();
    macro_rules! write_as {
        ($writer:ident, $convert:expr) => {{
            let values = leaf.iter().filter_map(|(_, value)| value.as_ref());
            let values: Vec<_> = values.map($convert).map(Option::unwrap).collect();
            $writer.write_batch(&values, Some(&definition), Some(&repetition)).unwrap();
        }};
    }
    match writer {
        ColumnWriter::BoolColumnWriter(writer) => write_as!(writer, Value::as_bool),
        ColumnWriter::Int64ColumnWriter(writer) => write_as!(writer, Value::as_i64),
        ColumnWriter::FloatColumnWriter(writer) => write_as!(writer, |value| value.as_f64().map(|value| value as f32)),
        ColumnWriter::DoubleColumnWriter(writer) => write_as!(writer, Value::as_f64),
        ColumnWriter::ByteArrayColumnWriter(writer) => write_as!(writer, |value| value.as_str().map(Into::into)),
        _ => unreachable!("no kind is stored so"),
    }
}

/// The seed also picks the page version, the encodings and the codec.
fn parquet(fields: &[(String, Kind)], rows: &[Value], seed: usize) -> Vec<u8> {
    let schema = parse_message_type(&format!("message row {{ {} }}", declarations(fields))).unwrap();
    let properties = WriterProperties::builder()
        .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][seed % 2])
        .set_dictionary_enabled(seed % 4 < 2)
        .set_compression(
            [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(Default::default())][seed % 3],
        )
        .set_write_batch_size(3)
        .set_data_page_row_count_limit(2);
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build())).unwrap();
    for rows in rows.chunks(7) {
        let mut group = file.next_row_group().unwrap();
        for (name, kind) in fields {
            for leaf in join(rows.iter().map(|row| shred(kind, &row[name], Place::default()))) {
                let mut column = group.next_column().unwrap().unwrap();
                write_leaf(column.untyped(), &leaf);
                column.close().unwrap();
            }
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

#[test]
fn the_same_rows_give_the_same_tasks_as_jsonl_json_and_parquet() {
    for seed in 0..6 {
        let mut draws = Draws(seed as u64);
        let arguments = structure([("town", Kind::Text), ("other", draws.kind(2))]);
        let mut fields: Vec<(String, Kind)> = (0..6).map(|n| (format!("c{n}"), draws.kind(4))).collect();
        let mut rows = Vec::new();
        let mut expected = Vec::new();
        for _ in 0..ROWS {
            let mut row = json!({"prompt": draws.chat(&arguments)});
            let mut task = json!({"prompt": row["prompt"], "columns": {"prompt": row["prompt"]}});
            for (name, kind) in &fields {
                task["columns"][name] = draws.maybe(kind).inspect(|value| row[name] = value.clone()).into();
            }
            rows.push(row);
            expected.push(task);
        }
        let call = structure([("function", structure([("name", Kind::Text), ("arguments", arguments)]))]);
        let calls = Kind::List(call.into());
        let message =
            structure([("role", Kind::Text), ("content", Kind::Text), ("name", Kind::Text), ("tool_calls", calls)]);
        fields.push(("prompt".into(), Kind::List(message.into())));

        let project = Project::tiny();
        for (name, bytes) in [
            ("t.jsonl", rows.iter().map(Value::to_string).collect::<Vec<_>>().join("\n").into_bytes()),
            ("t.json", serde_json::to_vec_pretty(&rows).unwrap()),
            ("t.parquet", parquet(&fields, &rows, seed)),
        ] {
            assert_eq!(tasks(&project, name, bytes, ROWS), expected, "{name} with seed {seed}");
        }
    }
}
