//! The fields of TensorBoard's protobuf messages that are written here, under the names and tags of its `event.proto`,
//! `summary.proto` and `tensor.proto`. A field of a `oneof` is optional, so that a zero is written too.

use prost::Message;

/// `SessionLog.SessionStatus.START`
pub(super) const SESSION_START: i32 = 1;
/// `DataType.DT_STRING`
pub(super) const DT_STRING: i32 = 7;

#[derive(Message)]
pub(super) struct Event {
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(uint64, tag = "2")]
    pub step: u64,
    #[prost(string, optional, tag = "3")]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    pub session_log: Option<SessionLog>,
}

#[derive(Message)]
pub(super) struct SessionLog {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

#[derive(Message)]
pub(super) struct Summary {
    #[prost(message, repeated, tag = "1")]
    pub value: Vec<SummaryValue>,
}

#[derive(Message)]
pub(super) struct SummaryValue {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(float, optional, tag = "2")]
    pub simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    pub tensor: Option<TensorProto>,
    #[prost(message, optional, tag = "9")]
    pub metadata: Option<SummaryMetadata>,
}

#[derive(Message)]
pub(super) struct TensorProto {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    /// A scalar's shape is an empty message.
    #[prost(message, optional, tag = "2")]
    pub tensor_shape: Option<()>,
    #[prost(string, repeated, tag = "8")]
    pub string_val: Vec<String>,
}

#[derive(Message)]
pub(super) struct SummaryMetadata {
    #[prost(message, optional, tag = "1")]
    pub plugin_data: Option<PluginData>,
}

#[derive(Message)]
pub(super) struct PluginData {
    #[prost(string, tag = "1")]
    pub plugin_name: String,
}
