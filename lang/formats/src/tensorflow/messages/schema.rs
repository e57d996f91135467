//! The fields of TensorFlow's protobuf messages that rulec reads. `text` lists the same ones by name.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::protobuf::footprint::footprints;

/// An entry of a map, as the file has it.
type AttrEntry = (String, AttrValue);
type CollectionEntry = (String, CollectionDef);
type SignatureEntry = (String, SignatureDef);
type TensorEntry = (String, TensorInfo);

// A map that is not empty takes room for eleven entries.
footprints! {
    SavedModel { 2 => MetaGraphDef }
    MetaGraphDef + 1400 { 1 => MetaInfoDef, 2 => GraphDef, 4 => CollectionEntry, 5 => SignatureEntry }
    MetaInfoDef {}
    CollectionEntry { 2 => CollectionDef }
    CollectionDef { 1 => NodeList }
    NodeList {}
    SignatureEntry { 2 => SignatureDef }
    SignatureDef + 2000 { 1 | 2 => TensorEntry }
    TensorEntry { 2 => TensorInfo }
    TensorInfo { 3 => Shape }
    GraphDef { 1 => NodeDef, 2 => FunctionDefLibrary }
    FunctionDefLibrary { 1 => FunctionDef }
    FunctionDef + 1100 { 1 => OpDef, 3 => NodeDef }
    OpDef {}
    NodeDef + 700 { 5 => AttrEntry }
    AttrEntry { 2 => AttrValue }
    AttrValue { 1 => ListValue, 7 => Shape, 8 => TensorProto }
    ListValue { 7 => Shape }
    Shape {}
    TensorProto { 2 => Shape }
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedModel {
    #[prost(message, repeated, tag = 2)]
    pub meta_graphs: Vec<MetaGraphDef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetaGraphDef {
    #[prost(message, optional, tag = 1)]
    pub meta_info_def: Option<MetaInfoDef>,
    #[prost(message, optional, tag = 2)]
    pub graph_def: Option<GraphDef>,
    #[prost(message, optional, tag = 3)]
    pub saver_def: Option<SaverDef>,
    #[prost(btree_map = "string, message", tag = 4)]
    pub collection_def: BTreeMap<String, CollectionDef>,
    #[prost(btree_map = "string, message", tag = 5)]
    pub signature_def: BTreeMap<String, SignatureDef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetaInfoDef {
    #[prost(string, repeated, tag = 4)]
    pub tags: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SaverDef {
    #[prost(string, tag = 1)]
    pub filename_tensor_name: String,
    #[prost(string, tag = 3)]
    pub restore_op_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CollectionDef {
    #[prost(message, optional, tag = 1)]
    pub node_list: Option<NodeList>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeList {
    #[prost(string, repeated, tag = 1)]
    pub value: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SignatureDef {
    #[prost(btree_map = "string, message", tag = 1)]
    pub inputs: BTreeMap<String, TensorInfo>,
    #[prost(btree_map = "string, message", tag = 2)]
    pub outputs: BTreeMap<String, TensorInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorInfo {
    /// Empty for a sparse or ragged tensor.
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(int32, tag = 2)]
    pub dtype: i32,
    #[prost(message, optional, tag = 3)]
    pub tensor_shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GraphDef {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<NodeDef>,
    #[prost(message, optional, tag = 2)]
    pub library: Option<FunctionDefLibrary>,
    #[prost(message, optional, tag = 4)]
    pub versions: Option<VersionDef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct VersionDef {
    #[prost(int32, tag = 1)]
    pub producer: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct FunctionDefLibrary {
    #[prost(message, repeated, tag = 1)]
    pub function: Vec<FunctionDef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FunctionDef {
    #[prost(message, required, tag = 1)]
    pub signature: OpDef,
    #[prost(message, repeated, tag = 3)]
    pub node_def: Vec<NodeDef>,
    #[prost(btree_map = "string, string", tag = 4)]
    pub ret: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = 6)]
    pub control_ret: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OpDef {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, repeated, tag = 2)]
    pub input_arg: Vec<Named>,
    #[prost(message, repeated, tag = 3)]
    pub output_arg: Vec<Named>,
}

/// A function's argument, or a reference to a function.
#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeDef {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub op: String,
    #[prost(string, repeated, tag = 3)]
    pub input: Vec<String>,
    #[prost(string, tag = 4)]
    pub device: String,
    #[prost(btree_map = "string, message", tag = 5)]
    pub attr: BTreeMap<String, AttrValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AttrValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7, 8, 10")]
    pub value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Value {
    #[prost(message, tag = 1)]
    List(Box<ListValue>),
    #[prost(bytes = "bytes", tag = 2)]
    String(Bytes),
    #[prost(int64, tag = 3)]
    Int(i64),
    #[prost(float, tag = 4)]
    Float(f32),
    #[prost(bool, tag = 5)]
    Bool(bool),
    #[prost(int32, tag = 6)]
    Type(i32),
    #[prost(message, tag = 7)]
    Shape(Shape),
    #[prost(message, tag = 8)]
    Tensor(Box<TensorProto>),
    #[prost(message, tag = 10)]
    Function(Named),
}

#[derive(Clone, PartialEq, Message)]
pub struct ListValue {
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub strings: Vec<Bytes>,
    #[prost(int64, repeated, tag = 3)]
    pub ints: Vec<i64>,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    #[prost(bool, repeated, tag = 5)]
    pub bools: Vec<bool>,
    #[prost(int32, repeated, tag = 6)]
    pub types: Vec<i32>,
    #[prost(message, repeated, tag = 7)]
    pub shapes: Vec<Shape>,
    #[prost(message, repeated, tag = 9)]
    pub functions: Vec<Named>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = 2)]
    pub dim: Vec<Size>,
    #[prost(bool, tag = 3)]
    pub unknown_rank: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Size {
    /// -1 if it is not known.
    #[prost(int64, tag = 1)]
    pub size: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorProto {
    #[prost(int32, tag = 1)]
    pub dtype: i32,
    #[prost(message, required, tag = 2)]
    pub tensor_shape: Shape,
    #[prost(bytes = "bytes", tag = 4)]
    pub tensor_content: Bytes,
    #[prost(float, repeated, tag = 5)]
    pub float_val: Vec<f32>,
    #[prost(double, repeated, tag = 6)]
    pub double_val: Vec<f64>,
    #[prost(int32, repeated, tag = 7)]
    pub int_val: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = 8)]
    pub string_val: Vec<Bytes>,
    #[prost(float, repeated, tag = 9)]
    pub scomplex_val: Vec<f32>,
    #[prost(int64, repeated, tag = 10)]
    pub int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = 11)]
    pub bool_val: Vec<bool>,
    #[prost(double, repeated, tag = 12)]
    pub dcomplex_val: Vec<f64>,
    #[prost(int32, repeated, tag = 13)]
    pub half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = 16)]
    pub uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = 17)]
    pub uint64_val: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BundleHeader {
    #[prost(int32, tag = 1)]
    pub num_shards: i32,
    #[prost(bool, tag = 2)]
    pub big_endian: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct BundleEntry {
    #[prost(int32, tag = 1)]
    pub dtype: i32,
    #[prost(message, required, tag = 2)]
    pub shape: Shape,
    #[prost(int32, tag = 3)]
    pub shard_id: i32,
    #[prost(uint64, tag = 4)]
    pub offset: u64,
    #[prost(uint64, tag = 5)]
    pub size: u64,
    #[prost(fixed32, tag = 6)]
    pub crc32c: u32,
    #[prost(bytes = "bytes", repeated, tag = 7)]
    pub slices: Vec<Bytes>,
}
