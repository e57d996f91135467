//! The messages of ONNX's `onnx-ml.proto` and `onnx-data.proto`, at IR version 14.
//!
//! prost drops the fields that it does not know, so every one is here. Text that is only carried along is `Bytes`,
//! because proto2 does not hold writers to UTF-8.

use bytes::Bytes;

use crate::protobuf::footprint::footprints;

macro_rules! messages {
    ($($message:ident { $($field:ident: $ty:ty = $encoding:tt,)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $message {
            $(#[prost $encoding] pub $field: $ty,)*
        }
    )*};
}

messages! {
    ModelProto {
        ir_version: Option<i64> = (int64, optional, tag = 1),
        producer_name: Option<Bytes> = (bytes = "bytes", optional, tag = 2),
        producer_version: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
        domain: Option<Bytes> = (bytes = "bytes", optional, tag = 4),
        model_version: Option<i64> = (int64, optional, tag = 5),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 6),
        graph: Option<GraphProto> = (message, optional, tag = 7),
        opset_import: Vec<OperatorSetIdProto> = (message, repeated, tag = 8),
        metadata_props: Vec<Entry> = (message, repeated, tag = 14),
        training_info: Vec<TrainingInfoProto> = (message, repeated, tag = 20),
        functions: Vec<FunctionProto> = (message, repeated, tag = 25),
        configuration: Vec<DeviceConfigurationProto> = (message, repeated, tag = 26),
    }

    OperatorSetIdProto {
        domain: Option<String> = (string, optional, tag = 1),
        version: Option<i64> = (int64, optional, tag = 2),
    }

    Entry {
        key: Option<Bytes> = (bytes = "bytes", optional, tag = 1),
        value: Option<Bytes> = (bytes = "bytes", optional, tag = 2),
    }

    TrainingInfoProto {
        initialization: Option<GraphProto> = (message, optional, tag = 1),
        algorithm: Option<GraphProto> = (message, optional, tag = 2),
        initialization_binding: Vec<Entry> = (message, repeated, tag = 3),
        update_binding: Vec<Entry> = (message, repeated, tag = 4),
    }

    FunctionProto {
        name: Option<String> = (string, optional, tag = 1),
        input: Vec<String> = (string, repeated, tag = 4),
        output: Vec<String> = (string, repeated, tag = 5),
        attribute: Vec<String> = (string, repeated, tag = 6),
        node: Vec<NodeProto> = (message, repeated, tag = 7),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 8),
        opset_import: Vec<OperatorSetIdProto> = (message, repeated, tag = 9),
        domain: Option<String> = (string, optional, tag = 10),
        attribute_proto: Vec<AttributeProto> = (message, repeated, tag = 11),
        value_info: Vec<ValueInfoProto> = (message, repeated, tag = 12),
        overload: Option<String> = (string, optional, tag = 13),
        metadata_props: Vec<Entry> = (message, repeated, tag = 14),
    }

    GraphProto {
        node: Vec<NodeProto> = (message, repeated, tag = 1),
        name: Option<String> = (string, optional, tag = 2),
        initializer: Vec<TensorProto> = (message, repeated, tag = 5),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 10),
        input: Vec<ValueInfoProto> = (message, repeated, tag = 11),
        output: Vec<ValueInfoProto> = (message, repeated, tag = 12),
        value_info: Vec<ValueInfoProto> = (message, repeated, tag = 13),
        quantization_annotation: Vec<TensorAnnotation> = (message, repeated, tag = 14),
        sparse_initializer: Vec<SparseTensorProto> = (message, repeated, tag = 15),
        metadata_props: Vec<Entry> = (message, repeated, tag = 16),
    }

    TensorAnnotation {
        tensor_name: Option<String> = (string, optional, tag = 1),
        quant_parameter_tensor_names: Vec<Entry> = (message, repeated, tag = 2),
    }

    NodeProto {
        input: Vec<String> = (string, repeated, tag = 1),
        output: Vec<String> = (string, repeated, tag = 2),
        name: Option<String> = (string, optional, tag = 3),
        op_type: Option<String> = (string, optional, tag = 4),
        attribute: Vec<AttributeProto> = (message, repeated, tag = 5),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 6),
        domain: Option<String> = (string, optional, tag = 7),
        overload: Option<String> = (string, optional, tag = 8),
        metadata_props: Vec<Entry> = (message, repeated, tag = 9),
        device_configurations: Vec<NodeDeviceConfigurationProto> = (message, repeated, tag = 10),
    }

    AttributeProto {
        name: Option<String> = (string, optional, tag = 1),
        f: Option<f32> = (float, optional, tag = 2),
        i: Option<i64> = (int64, optional, tag = 3),
        s: Option<Bytes> = (bytes = "bytes", optional, tag = 4),
        t: Option<Box<TensorProto>> = (message, optional, boxed, tag = 5),
        g: Option<Box<GraphProto>> = (message, optional, boxed, tag = 6),
        floats: Vec<f32> = (float, repeated, packed = "false", tag = 7),
        ints: Vec<i64> = (int64, repeated, packed = "false", tag = 8),
        strings: Vec<Bytes> = (bytes = "bytes", repeated, tag = 9),
        tensors: Vec<TensorProto> = (message, repeated, tag = 10),
        graphs: Vec<GraphProto> = (message, repeated, tag = 11),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 13),
        tp: Option<Box<TypeProto>> = (message, optional, boxed, tag = 14),
        type_protos: Vec<TypeProto> = (message, repeated, tag = 15),
        kind: Option<i32> = (int32, optional, tag = 20),
        ref_attr_name: Option<String> = (string, optional, tag = 21),
        sparse_tensor: Option<Box<SparseTensorProto>> = (message, optional, boxed, tag = 22),
        sparse_tensors: Vec<SparseTensorProto> = (message, repeated, tag = 23),
    }

    TensorProto {
        dims: Vec<i64> = (int64, repeated, packed = "false", tag = 1),
        data_type: Option<i32> = (int32, optional, tag = 2),
        segment: Option<Segment> = (message, optional, tag = 3),
        float_data: Vec<f32> = (float, repeated, tag = 4),
        int32_data: Vec<i32> = (int32, repeated, tag = 5),
        string_data: Vec<Bytes> = (bytes = "bytes", repeated, tag = 6),
        int64_data: Vec<i64> = (int64, repeated, tag = 7),
        name: Option<String> = (string, optional, tag = 8),
        raw_data: Option<Bytes> = (bytes = "bytes", optional, tag = 9),
        double_data: Vec<f64> = (double, repeated, tag = 10),
        uint64_data: Vec<u64> = (uint64, repeated, tag = 11),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 12),
        external_data: Vec<Entry> = (message, repeated, tag = 13),
        data_location: Option<i32> = (int32, optional, tag = 14),
        metadata_props: Vec<Entry> = (message, repeated, tag = 16),
    }

    Segment {
        begin: Option<i64> = (int64, optional, tag = 1),
        end: Option<i64> = (int64, optional, tag = 2),
    }

    SparseTensorProto {
        values: Option<TensorProto> = (message, optional, tag = 1),
        indices: Option<TensorProto> = (message, optional, tag = 2),
        dims: Vec<i64> = (int64, repeated, packed = "false", tag = 3),
    }

    ValueInfoProto {
        name: Option<String> = (string, optional, tag = 1),
        ty: Option<TypeProto> = (message, optional, tag = 2),
        doc_string: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
        metadata_props: Vec<Entry> = (message, repeated, tag = 4),
    }

    TypeProto {
        value: Option<TypeValue> = (oneof = "TypeValue", tags = "1, 4, 5, 7, 8, 9"),
        denotation: Option<Bytes> = (bytes = "bytes", optional, tag = 6),
    }

    TensorType {
        elem_type: Option<i32> = (int32, optional, tag = 1),
        shape: Option<TensorShapeProto> = (message, optional, tag = 2),
    }

    ContainerType {
        elem_type: Option<Box<TypeProto>> = (message, optional, boxed, tag = 1),
    }

    MapType {
        key_type: Option<i32> = (int32, optional, tag = 1),
        value_type: Option<Box<TypeProto>> = (message, optional, boxed, tag = 2),
    }

    OpaqueType {
        domain: Option<String> = (string, optional, tag = 1),
        name: Option<String> = (string, optional, tag = 2),
    }

    TensorShapeProto {
        dim: Vec<DimensionProto> = (message, repeated, tag = 1),
    }

    DimensionProto {
        value: Option<Size> = (oneof = "Size", tags = "1, 2"),
        denotation: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
    }

    DeviceConfigurationProto {
        name: Option<String> = (string, optional, tag = 1),
        num_devices: Option<i32> = (int32, optional, tag = 2),
        device: Vec<String> = (string, repeated, tag = 3),
    }

    NodeDeviceConfigurationProto {
        configuration_id: Option<String> = (string, optional, tag = 1),
        sharding_spec: Vec<ShardingSpecProto> = (message, repeated, tag = 2),
        pipeline_stage: Option<i32> = (int32, optional, tag = 3),
    }

    ShardingSpecProto {
        tensor_name: Option<String> = (string, optional, tag = 1),
        device: Vec<i64> = (int64, repeated, packed = "false", tag = 2),
        index_to_device_group_map: Vec<IntIntListEntryProto> = (message, repeated, tag = 3),
        sharded_dim: Vec<ShardedDimProto> = (message, repeated, tag = 4),
    }

    IntIntListEntryProto {
        key: Option<i64> = (int64, optional, tag = 1),
        value: Vec<i64> = (int64, repeated, packed = "false", tag = 2),
    }

    ShardedDimProto {
        axis: Option<i64> = (int64, optional, tag = 1),
        simple_sharding: Vec<SimpleShardedDimProto> = (message, repeated, tag = 2),
    }

    SimpleShardedDimProto {
        dim: Option<Size> = (oneof = "Size", tags = "1, 2"),
        num_shards: Option<i64> = (int64, optional, tag = 3),
    }

    SequenceProto {
        name: Option<String> = (string, optional, tag = 1),
        elem_type: Option<i32> = (int32, optional, tag = 2),
        tensor_values: Vec<TensorProto> = (message, repeated, tag = 3),
        sparse_tensor_values: Vec<SparseTensorProto> = (message, repeated, tag = 4),
        sequence_values: Vec<SequenceProto> = (message, repeated, tag = 5),
        map_values: Vec<MapProto> = (message, repeated, tag = 6),
        optional_values: Vec<OptionalProto> = (message, repeated, tag = 7),
    }

    MapProto {
        name: Option<String> = (string, optional, tag = 1),
        key_type: Option<i32> = (int32, optional, tag = 2),
        keys: Vec<i64> = (int64, repeated, packed = "false", tag = 3),
        string_keys: Vec<Bytes> = (bytes = "bytes", repeated, tag = 4),
        values: Option<SequenceProto> = (message, optional, tag = 5),
    }

    OptionalProto {
        name: Option<String> = (string, optional, tag = 1),
        elem_type: Option<i32> = (int32, optional, tag = 2),
        tensor_value: Option<Box<TensorProto>> = (message, optional, boxed, tag = 3),
        sparse_tensor_value: Option<Box<SparseTensorProto>> = (message, optional, boxed, tag = 4),
        sequence_value: Option<SequenceProto> = (message, optional, tag = 5),
        map_value: Option<MapProto> = (message, optional, tag = 6),
        optional_value: Option<Box<OptionalProto>> = (message, optional, boxed, tag = 7),
    }
}

footprints! {
    ModelProto {
        7 => GraphProto, 14 => Entry, 20 => TrainingInfoProto, 25 => FunctionProto, 26 => DeviceConfigurationProto
    }
    Entry {}
    TrainingInfoProto { 1 | 2 => GraphProto, 3 | 4 => Entry }
    FunctionProto { 7 => NodeProto, 11 => AttributeProto, 12 => ValueInfoProto, 9 | 14 => Entry }
    GraphProto {
        1 => NodeProto, 5 => TensorProto, 11..=13 => ValueInfoProto, 14 => TensorAnnotation,
        15 => SparseTensorProto, 16 => Entry
    }
    TensorAnnotation { 2 => Entry }
    NodeProto { 5 => AttributeProto, 9 => Entry, 10 => NodeDeviceConfigurationProto }
    AttributeProto { 5 | 10 => TensorProto, 6 | 11 => GraphProto, 14 | 15 => TypeProto, 22 | 23 => SparseTensorProto }
    TensorProto { 13 | 16 => Entry }
    SparseTensorProto { 1 | 2 => TensorProto }
    ValueInfoProto { 2 => TypeProto, 4 => Entry }
    TypeProto { 1 | 8 => TensorType, 4 | 9 => ContainerType, 5 => MapType }
    TensorType { 2 => TensorShapeProto }
    ContainerType { 1 => TypeProto }
    MapType { 2 => TypeProto }
    TensorShapeProto { 1 => DimensionProto }
    DimensionProto {}
    DeviceConfigurationProto {}
    NodeDeviceConfigurationProto { 2 => ShardingSpecProto }
    ShardingSpecProto { 4 => ShardedDimProto }
    ShardedDimProto {}
    SequenceProto { 3 => TensorProto, 4 => SparseTensorProto, 5 => SequenceProto, 6 => MapProto, 7 => OptionalProto }
    MapProto { 5 => SequenceProto }
    OptionalProto { 3 => TensorProto, 4 => SparseTensorProto, 5 => SequenceProto, 6 => MapProto, 7 => OptionalProto }
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum TypeValue {
    #[prost(message, tag = 1)]
    Tensor(TensorType),
    #[prost(message, tag = 4)]
    Sequence(ContainerType),
    #[prost(message, tag = 5)]
    Map(MapType),
    #[prost(message, tag = 7)]
    Opaque(OpaqueType),
    #[prost(message, tag = 8)]
    SparseTensor(TensorType),
    #[prost(message, tag = 9)]
    Optional(ContainerType),
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Size {
    #[prost(int64, tag = 1)]
    Value(i64),
    #[prost(string, tag = 2)]
    Param(String),
}

/// What an attribute holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub enum AttributeKind {
    Undefined = 0,
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
    Tensors = 9,
    Graphs = 10,
    SparseTensor = 11,
    SparseTensors = 12,
    Type = 13,
    Types = 14,
}

/// The `data_location` of a tensor whose data lies in another file.
pub const EXTERNAL: i32 = 1;
