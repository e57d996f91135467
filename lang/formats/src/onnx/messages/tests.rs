use std::fs;
use std::io::ErrorKind::{IsADirectory, NotFound};

use rulec_ir::{DType, Tensor};

use super::schema::{
    AttributeProto, DimensionProto, EXTERNAL, Entry, GraphProto, NodeProto, Size, TensorProto, TensorShapeProto,
    TensorType, TypeProto, TypeValue, ValueInfoProto,
};
use super::*;

fn model_of(graph: Graph) -> Model {
    Model { ir_version: 10, opsets: vec![Opset { domain: String::new(), version: 21 }], graph, ..Model::default() }
}

fn proto_of(graph: GraphProto) -> ModelProto {
    ModelProto { graph: Some(graph), ..encode::model(&model_of(Graph::default())).unwrap() }
}

fn graph_with(attributes: Vec<Attribute>) -> Graph {
    Graph { nodes: vec![Node { op_type: "Op".into(), attributes, ..Node::default() }], ..Graph::default() }
}

fn ramp(count: i32) -> Tensor {
    Tensor::vector((0..count).collect())
}

/// Large weights in an initializer and in a nested graph's attribute, and a small one.
fn weighty() -> Model {
    let inner = graph_with(vec![Attribute::new("value", AttributeValue::Tensor(ramp(2000)))]);
    let initializers = vec![Initializer::new("large", ramp(100_001)), Initializer::new("small", ramp(3))];
    model_of(Graph { initializers, ..graph_with(vec![Attribute::new("body", AttributeValue::Graph(inner.into()))]) })
}

fn entry(key: &str, value: &str) -> Entry {
    Entry { key: Some(key.to_owned().into()), value: Some(value.to_owned().into()) }
}

fn every_attribute() -> Vec<Attribute> {
    let sparse = SparseTensor { shape: vec![4], values: ramp(1), indices: Tensor::vector(vec![2i64]) };
    let dims = vec![Dimension::Fixed(0), Dimension::Named("n".into()), Dimension::Unnamed];
    let tensor = ValueType::Tensor { dtype: DType::F16, shape: Some(dims) };
    let types = vec![
        ValueType::Optional(ValueType::Sequence(tensor.clone().into()).into()),
        ValueType::Map { key: DType::String, value: ValueType::Tensor { dtype: DType::I8, shape: None }.into() },
        ValueType::SparseTensor { dtype: DType::F32, shape: Some(vec![]) },
        ValueType::Opaque { domain: "d".into(), name: "n".into() },
        ValueType::Missing,
    ];
    let values = [
        AttributeValue::Float(0.0),
        AttributeValue::Int(-1),
        AttributeValue::String(vec![0xff].into()),
        AttributeValue::Tensor(ramp(2)),
        AttributeValue::SparseTensor(sparse.clone().into()),
        AttributeValue::Graph(graph_with(vec![]).into()),
        AttributeValue::Type(tensor),
        AttributeValue::Floats(vec![0.5]),
        AttributeValue::Ints(vec![]),
        AttributeValue::Strings(vec!["a".into()]),
        AttributeValue::Tensors(vec![ramp(0), ramp(1)]),
        AttributeValue::SparseTensors(vec![sparse]),
        AttributeValue::Graphs(vec![graph_with(vec![])]),
        AttributeValue::Types(types),
        AttributeValue::Reference { name: "alpha".into(), kind: AttributeKind::Float },
    ];
    values.into_iter().map(|value| Attribute::new("a", value)).collect()
}

#[test]
fn every_kind_of_attribute_round_trips() {
    for attribute in every_attribute() {
        let decoded = Attribute::decode(&attribute.encode().unwrap()).unwrap();
        assert_eq!((&decoded.name, &decoded.value), (&attribute.name, &attribute.value));
        assert_eq!(decoded.encode().unwrap(), attribute.encode().unwrap());
    }
}

#[test]
fn metadata_and_the_spelling_of_types_survive() {
    let (doc_string, metadata_props) = (Some(Bytes::from_static(b"not UTF-8: \xff")), vec![entry("key", "value")]);
    macro_rules! documented {
        ($message:ident { $($field:ident: $value:expr),* }) => {
            $message {
                $($field: $value,)*
                doc_string: doc_string.clone(),
                metadata_props: metadata_props.clone(),
                ..Default::default()
            }
        };
    }
    let dim = vec![DimensionProto { value: Some(Size::Value(-1)), denotation: Some("DATA_BATCH".into()) }];
    let value = Some(TypeValue::Tensor(TensorType { elem_type: Some(1), shape: Some(TensorShapeProto { dim }) }));
    let ty = Some(TypeProto { value, denotation: Some("IMAGE".into()) });
    let weight = tensor::put_tensor(&ramp(2), documented!(TensorProto { name: Some("w".into()) }));
    let (name, t) = (Some("value".into()), Some(weight.clone().into()));
    let attribute = AttributeProto { name, t, kind: Some(4), doc_string: doc_string.clone(), ..Default::default() };
    let node = documented!(NodeProto { op_type: Some("Constant".into()), attribute: vec![attribute] });
    let input = ValueInfoProto { ty, ..documented!(ValueInfoProto { name: Some("x".into()) }) };
    let graph = documented!(GraphProto { node: vec![node], input: vec![input], initializer: vec![weight] });
    let bytes = ModelProto { doc_string, metadata_props, model_version: Some(7), ..proto_of(graph) }.encode_to_vec();

    let mut model = from_bytes(bytes.clone()).unwrap();
    assert_eq!(to_bytes(&model).unwrap(), bytes);
    let input = &mut model.graph.inputs[0];
    assert_eq!(input.ty, ValueType::Tensor { dtype: DType::F32, shape: Some(vec![Dimension::Unnamed]) });
    input.ty = ValueType::Tensor { dtype: DType::F32, shape: Some(vec![Dimension::Fixed(2)]) };
    assert_eq!(from_bytes(to_bytes(&model).unwrap()).unwrap().graph.inputs[0].ty, model.graph.inputs[0].ty);
}

#[test]
fn functions_round_trip() {
    let function = Function {
        name: "F".into(),
        domain: "local".into(),
        overload: "half".into(),
        inputs: vec!["x".into()],
        outputs: vec!["y".into()],
        attributes: vec!["alpha".into()],
        defaults: vec![Attribute::new("beta", AttributeValue::Int(0))],
        nodes: graph_with(vec![]).nodes,
        opsets: vec![Opset { domain: String::new(), version: 18 }],
        value_info: vec![ValueInfo::new("x", ValueType::Tensor { dtype: DType::F16, shape: None })],
        metadata: Bytes::new(),
    };
    let model = Model { functions: vec![function], ..model_of(Graph::default()) };
    assert_eq!(from_bytes(to_bytes(&model).unwrap()).unwrap(), model);
}

#[test]
fn a_sparse_initializer_becomes_dense() {
    let values = Some(TensorProto { name: Some("w".into()), ..Default::default() });
    let sparse = SparseTensor { shape: vec![3], values: ramp(2), indices: Tensor::vector(vec![0i64, 1]) };
    let sparse_initializer = vec![sparse.put(schema::SparseTensorProto { values, ..Default::default() })];
    let model = from_bytes(proto_of(GraphProto { sparse_initializer, ..Default::default() }).encode_to_vec());
    assert_eq!(model.unwrap().graph.initializers, [Initializer::new("w", Tensor::vector(vec![0, 1, 0]))]);
}

#[test]
fn weights_are_not_copied() {
    let bytes = Bytes::from(to_bytes(&weighty()).unwrap());
    let model = from_bytes(bytes.clone()).unwrap();
    assert!(bytes.as_ptr_range().contains(&model.graph.initializers[0].tensor.bytes().as_ptr()));
}

#[test]
fn a_model_can_replace_the_files_that_it_is_mapped_from() {
    for (limit, files) in [(MAX_FILE_SIZE, 1), (1000, 2)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        write_within(&weighty(), &path, limit).unwrap();
        let (mapped, first) = (read(&path).unwrap(), fs::read(&path).unwrap());
        write_within(&mapped, &path, limit).unwrap();
        assert_eq!((mapped, read(&path).unwrap()), (weighty(), weighty()));
        assert!(first == fs::read(&path).unwrap() && first.len() <= limit);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), files);
    }
}

#[test]
fn a_failing_writer_is_reported() {
    let error = protobuf::stream(&encode::model(&weighty()).unwrap(), &mut &mut [0u8; 100][..]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
}

#[test]
fn external_data_stays_inside_its_file_and_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, [0; 8]).unwrap();
    fs::write(folder.join("data"), [1, 2, 3, 4]).unwrap();
    let load = |location: &str, more: &[(&str, &str)]| {
        let external_data = [("location", location)].iter().chain(more).map(|(key, value)| entry(key, value)).collect();
        let (name, dims, data_location) = (Some("w".into()), vec![2], Some(EXTERNAL));
        let weight = TensorProto { name, dims, data_type: Some(2), data_location, external_data, ..Default::default() };
        let proto = proto_of(GraphProto { initializer: vec![weight], ..Default::default() });
        assert!(from_bytes(proto.encode_to_vec()).unwrap_err().to_string().contains("external file"));
        fs::write(folder.join("model.onnx"), proto.encode_to_vec()).unwrap();
        read(folder.join("model.onnx")).map_err(|error| error.to_string())
    };
    assert_eq!(load("./data", &[("offset", "1")]).unwrap().graph.initializers[0].tensor.bytes()[..], [2, 3]);
    let refused = |location: &str, more: &[(&str, &str)], message: &str| {
        let error = load(location, more).unwrap_err();
        assert!(error.contains("model.onnx: tensor `w`: ") && error.contains(message), "{error}");
    };
    refused("../outside", &[], "may not leave");
    refused(outside.to_str().unwrap(), &[], "may not leave");
    refused("absent", &[], "`absent`: no such file");
    refused("data", &[("offset", "3")], "truncated");
    refused("data", &[("offset", "18446744073709551615"), ("length", "2")], "truncated");
    refused("data", &[("offset", "-1")], "not a number");
    refused("data", &[("length", "3")], "3 bytes of data");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(root.path(), folder.join("link")).unwrap();
        refused("link/outside", &[], "may not leave");
    }
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let is = |error: Error, kind| matches!(error.cause(), Error::Io(error) if error.kind() == kind);
    assert!(is(read(&path).unwrap_err(), NotFound));
    assert!(is(read(folder.path()).unwrap_err(), IsADirectory));
    assert!(is(write(&weighty(), folder.path()).unwrap_err(), IsADirectory));
    let whole = to_bytes(&weighty()).unwrap();
    for (content, message) in [
        (&b""[..], "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "this is a Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "this is a web page"),
        (&whole[..2], "the model has no graph"),
        (&whole[..1000], "the file is truncated or corrupt"),
    ] {
        fs::write(&path, content).unwrap();
        let error = read(&path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: {message}", path.display())), "{error}");
    }
}

#[test]
fn a_damaged_model_is_refused_or_can_be_written_again() {
    let whole = to_bytes(&model_of(graph_with(every_attribute()))).unwrap();
    for at in 0..whole.len() {
        assert!(from_bytes(whole[..at].to_vec()).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut damaged = whole.clone();
            damaged[at] ^= 1 << bit;
            if let Ok(model) = from_bytes(damaged) {
                assert!(from_bytes(to_bytes(&model).unwrap()).is_ok(), "bit {bit} of byte {at}");
            }
        }
    }
}

#[test]
fn deep_nesting_is_refused_both_ways() {
    let wrap = |inner: Graph, _| graph_with(vec![Attribute::new("body", AttributeValue::Graph(inner.into()))]);
    let nested = |depth| model_of((0..depth).fold(Graph::default(), wrap));
    assert_eq!(from_bytes(to_bytes(&nested(32)).unwrap()).unwrap(), nested(32));
    assert!(matches!(to_bytes(&nested(200)).unwrap_err(), Error::TooDeep));

    // Built backwards, from the inside: the keys of an attribute's graph, a node's attribute and a graph's node.
    let mut reversed = Vec::new();
    for key in [0x32, 0x2a, 0x0a].repeat(100_000).into_iter().chain([0x3a]) {
        let mut header = vec![key];
        prost::encode_length_delimiter(reversed.len(), &mut header).unwrap();
        reversed.extend(header.into_iter().rev());
    }
    reversed.reverse();
    assert!(matches!(from_bytes(reversed).unwrap_err(), Error::TooDeep));
}
