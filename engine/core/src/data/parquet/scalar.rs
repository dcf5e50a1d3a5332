//! One value of a leaf column, as it would be written in JSON.

use chrono::{DateTime, Timelike};
use half::f16;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, Decimal};
use parquet::record::Field;
use parquet::schema::types::ColumnDescriptor;
use serde_json::Value;

use super::fault::Fault;
use crate::data::rows::limits::{Expansion, MAX_ROW_BYTES, TOO_LARGE};
use crate::data::rows::tokens;

const SECONDS_IN_DAY: i64 = 24 * 60 * 60;
const NANOS: i64 = 1_000_000_000;
/// The widest decimal that Arrow has. The time to print one grows with the square of its digits.
const MAX_DECIMAL_DIGITS: i32 = 76;
const MAX_DECIMAL_BYTES: usize = 32;

pub(super) fn read(
    reader: &mut ColumnReader,
    column: &ColumnDescriptor,
    strings: &mut Expansion,
) -> Result<Value, Fault> {
    let value = match reader {
        ColumnReader::BoolColumnReader(reader) => Ok(next(reader)?.into()),
        ColumnReader::Int32ColumnReader(reader) => integer(next(reader)?.into(), column),
        ColumnReader::Int64ColumnReader(reader) => integer(next(reader)?, column),
        ColumnReader::Int96ColumnReader(reader) => {
            let (seconds, nanos) = next(reader)?.to_seconds_and_nanos();
            date_and_time(seconds + nanos / NANOS, nanos % NANOS).map(|(date, time)| format!("{date}T{time}").into())
        }
        ColumnReader::FloatColumnReader(reader) => Ok(float(widen_f32(next(reader)?))),
        ColumnReader::DoubleColumnReader(reader) => Ok(float(next(reader)?)),
        ColumnReader::ByteArrayColumnReader(reader) => bytes(next(reader)?, column, strings),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => bytes(next(reader)?.into(), column, strings),
    };
    value.map_err(|problem| Fault::InRow(format!("in the column {}, {problem}", column.path())))
}

fn next<T: DataType>(reader: &mut ColumnReaderImpl<T>) -> Result<T::T, Fault> {
    let mut values = Vec::with_capacity(1);
    reader.read_records(1, None, None, &mut values)?;
    values.pop().ok_or_else(|| Fault::damaged("a column has too few values"))
}

/// A logical type says more than a converted one, but older files have only the latter.
fn integer(value: i64, column: &ColumnDescriptor) -> Result<Value, String> {
    let split = |per_second: i64| {
        date_and_time(value.div_euclid(per_second), value.rem_euclid(per_second) * (NANOS / per_second))
    };
    let time = |per_second| split(per_second).map(|(_, time)| time.into());
    let timestamp =
        |per_second, zone: &str| split(per_second).map(|(date, time)| format!("{date}T{time}{zone}").into());
    match (column.logical_type(), column.converted_type()) {
        (Some(LogicalType::Timestamp { is_adjusted_to_u_t_c, unit }), _) => {
            timestamp(per_second(&unit), if is_adjusted_to_u_t_c { "+00:00" } else { "" })
        }
        (Some(LogicalType::Time { unit, .. }), _) => time(per_second(&unit)),
        (_, ConvertedType::TIMESTAMP_MILLIS) => timestamp(1_000, "+00:00"),
        (_, ConvertedType::TIMESTAMP_MICROS) => timestamp(1_000_000, "+00:00"),
        (_, ConvertedType::TIME_MILLIS) => time(1_000),
        (_, ConvertedType::TIME_MICROS) => time(1_000_000),
        (_, ConvertedType::DATE) => date_and_time(value * SECONDS_IN_DAY, 0).map(|(date, _)| date.into()),
        (_, ConvertedType::DECIMAL) => decimal(value.to_be_bytes().to_vec().into(), column.type_scale()),
        (_, ConvertedType::UINT_32) => Ok((value as u32).into()),
        (_, ConvertedType::UINT_64) => Ok((value as u64).into()),
        _ => Ok(value.into()),
    }
}

fn per_second(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::MILLIS(_) => 1_000,
        TimeUnit::MICROS(_) => 1_000_000,
        TimeUnit::NANOS(_) => NANOS,
    }
}

/// As Python's `isoformat` writes them.
fn date_and_time(seconds: i64, nanos: i64) -> Result<(String, String), String> {
    let moment = DateTime::from_timestamp(seconds, nanos as u32).ok_or("a date is out of range")?;
    let time = match moment.nanosecond() {
        0 => "%T",
        nanos if nanos.is_multiple_of(1000) => "%T%.6f",
        _ => "%T%.9f",
    };
    Ok((moment.format("%F").to_string(), moment.format(time).to_string()))
}

fn float(value: f64) -> Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        // NaN becomes null.
        _ => value.into(),
    }
}

/// By the shortest decimal that gives this float, so that 0.1 stays 0.1.
fn widen_f32(value: f32) -> f64 {
    value.to_string().parse().expect("a float's text is a float")
}

/// Likewise. Five digits tell all halves apart.
fn widen_f16(value: f16) -> f64 {
    let exact = value.to_f64();
    let mut decimals = (0..5).filter_map(|digits| format!("{exact:.digits$e}").parse().ok());
    decimals.find(|decimal| f16::from_f64(*decimal) == value).unwrap_or(exact)
}

fn bytes(value: ByteArray, column: &ColumnDescriptor, strings: &mut Expansion) -> Result<Value, String> {
    if value.len() > MAX_ROW_BYTES {
        return Err(TOO_LARGE.into());
    }
    strings.add(value.len())?;
    let text = || str::from_utf8(value.data()).map_err(|_| "a string is not UTF-8");
    match (column.logical_type(), column.converted_type(), value.data()) {
        (Some(LogicalType::Float16), _, &[low, high]) => Ok(float(widen_f16(f16::from_le_bytes([low, high])))),
        (Some(LogicalType::Uuid), _, bytes) => Ok(uuid(bytes).into()),
        (_, ConvertedType::JSON, _) => tokens::parse(text()?),
        (_, ConvertedType::UTF8 | ConvertedType::ENUM, _) => Ok(text()?.into()),
        (_, ConvertedType::DECIMAL, _) => decimal(value, column.type_scale()),
        _ => Ok(Field::Bytes(value).to_json_value()),
    }
}

fn uuid(bytes: &[u8]) -> String {
    let digits = |(index, byte)| format!("{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    bytes.iter().enumerate().map(digits).collect()
}

fn decimal(unscaled: ByteArray, scale: i32) -> Result<Value, String> {
    if unscaled.len() > MAX_DECIMAL_BYTES || scale > MAX_DECIMAL_DIGITS {
        return Err(format!("a decimal has more digits than the limit of {MAX_DECIMAL_DIGITS}"));
    }
    // The crate wants a precision above the scale, and ends a whole number with a point.
    let text = Field::Decimal(Decimal::from_bytes(unscaled, scale + 1, scale)).to_string();
    Ok(text.trim_end_matches('.').into())
}
