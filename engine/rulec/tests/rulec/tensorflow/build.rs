//! Nodes in protobuf's text format, and checkpoints.

use itertools::Itertools;

use crate::workspace::Workspace;

/// `attributes` pairs each name with the text of its value.
pub fn node(name: &str, op: &str, inputs: &[&str], attributes: &[(&str, &str)]) -> String {
    let attributes = attributes.iter().map(|(key, value)| format!("attr {{ key: '{key}' value {{ {value} }} }}"));
    format!("node {{ name: '{name}' op: '{op}' input: {inputs:?} {} }}\n", attributes.format(" "))
}

pub const PAIR: [(&str, &str); 2] = [("dtype", "type: DT_FLOAT"), ("shape", "shape { dim { size: 2 } }")];

pub fn placeholder(name: &str, dtype: &str) -> String {
    node(name, "Placeholder", &[], &[("dtype", &format!("type: {dtype}")), ("shape", "shape {}")])
}

/// `tensor` is the text of its fields.
pub fn constant(name: &str, controls: &[&str], tensor: &str) -> String {
    node(name, "Const", controls, &[("value", &format!("tensor {{ {tensor} }}"))])
}

pub fn scalar(name: &str, controls: &[&str], value: f32) -> String {
    constant(name, controls, &format!("dtype: DT_FLOAT float_val: {value}"))
}

/// A function of the arguments `x` and `v`, whose result `y` is `result`.
pub fn function(name: &str, nodes: &[String], result: &str, effects: &[&str]) -> String {
    let nodes = nodes.iter().map(|node| node.replacen("node", "node_def", 1)).join("");
    let effects = effects.iter().map(|name| format!("control_ret {{ key: '{name}' value: '{name}' }}")).join(" ");
    let signature =
        format!("name: '{name}' input_arg {{ name: 'x' }} input_arg {{ name: 'v' }} output_arg {{ name: 'y' }}");
    format!(
        "library {{ function {{ signature {{ {signature} }} {nodes} ret {{ key: 'y' value: '{result}' }} {effects} }} }}\n"
    )
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Appends a block of the index, and gives its offset and size. Every number here is below 128, and so takes one byte.
fn block(index: &mut Vec<u8>, entries: &[(&[u8], Vec<u8>)]) -> Vec<u8> {
    let start = index.len();
    for (key, value) in entries {
        index.extend([&[0, key.len() as u8, value.len() as u8], *key, value].concat());
    }
    index.extend([0u32, 1].map(u32::to_le_bytes).concat());
    let place = vec![start as u8, (index.len() - start) as u8];
    assert!(place.iter().all(|&number| number < 128));
    index.push(0);
    index.extend(checksum(&index[start..]));
    place
}

/// Each tensor is two floats, in a shard of its own.
pub fn write_checkpoint(workspace: &Workspace, prefix: &str, tensors: &[(&str, [f32; 2])]) {
    let mut entries = vec![(&b""[..], vec![0x08, tensors.len() as u8])];
    for (shard, (name, values)) in tensors.iter().enumerate() {
        let data = values.map(f32::to_le_bytes).concat();
        let fields = [0x08, 1, 0x12, 4, 0x12, 2, 0x08, 2, 0x18, shard as u8, 0x28, 8, 0x35];
        entries.push((name.as_bytes(), [&fields[..], &checksum(&data)].concat()));
        workspace.write(&format!("{prefix}.data-{shard:05}-of-{:05}", tensors.len()), data);
    }
    let mut index = vec![];
    let data = block(&mut index, &entries);
    let mut footer = [vec![0, 0], block(&mut index, &[(b"z", data)])].concat();
    footer.resize(40, 0);
    workspace
        .write(&format!("{prefix}.index"), [index, footer, 0xdb47_7524_8b80_fb57_u64.to_le_bytes().into()].concat());
}
