//! What a model says about itself.

use bytes::Bytes;

use super::schema::{GraphProto, ModelProto};
use crate::protobuf::unpack_rest;

/// The fields that are meant for people and for the program around the model. An absent text is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub producer: String,
    pub domain: String,
    pub version: Option<i64>,
    pub doc: String,
    pub graph_name: String,
    pub graph_doc: String,
    /// Keys and values, such as a classifier's labels.
    pub properties: Vec<(String, String)>,
}

impl Description {
    /// From the `metadata` of a model and of its graph.
    pub(crate) fn of(model: &Bytes, graph_name: &str, graph: &Bytes) -> Description {
        let model: ModelProto = unpack_rest(model).unwrap_or_default();
        let graph: GraphProto = unpack_rest(graph).unwrap_or_default();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Description {
            producer: text(model.producer_name()),
            domain: text(model.domain()),
            version: model.model_version,
            doc: text(model.doc_string()),
            graph_name: graph_name.into(),
            graph_doc: text(graph.doc_string()),
            properties: model.metadata_props.iter().map(|entry| (text(entry.key()), text(entry.value()))).collect(),
        }
    }
}
