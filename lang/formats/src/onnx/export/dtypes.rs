//! Which dtypes ONNX allows a standard op in each opset. The library's ops take more, so that rules need not care.

use std::sync::LazyLock;

use rulec_ir::DType;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::onnx::dtype_code;

/// Each op's signatures, the oldest first, with the first opset of each. The file's header gives their form.
static SIGNATURES: LazyLock<FxHashMap<&str, Vec<(u32, &str)>>> = LazyLock::new(|| {
    let mut signatures: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for line in include_str!("dtypes.txt").lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.splitn(3, ' ');
        let (op_type, since) = (words.next().unwrap_or_default(), words.next().and_then(|word| word.parse().ok()));
        signatures.entry(op_type).or_default().extend(since.map(|since| (since, words.next().unwrap_or_default())));
    }
    signatures
});

pub fn is_standard(op_type: &str) -> bool {
    SIGNATURES.contains_key(op_type)
}

/// Whether ONNX's checker would take such a node, and if not, why. A dtype is `None` where there is no tensor.
pub fn check(op_type: &str, opset: u32, inputs: &[Option<DType>], outputs: &[Option<DType>]) -> Result<(), String> {
    let versions = SIGNATURES.get(op_type).map_or(&[][..], Vec::as_slice);
    let signature = versions.iter().rfind(|(since, _)| *since <= opset);
    let Some((formal_inputs, formal_outputs)) = signature.and_then(|(_, signature)| signature.split_once("->")) else {
        return Err(format!("opset {opset} has no `{op_type}`"));
    };
    let mut variables: FxHashMap<&str, DType> = FxHashMap::default();
    for (side, formal, actual) in [("input", formal_inputs, inputs), ("output", formal_outputs, outputs)] {
        let parameters: Vec<_> = formal.split(' ').filter_map(|word| word.split_once(':')).collect();
        let repeated = parameters.last().filter(|_| formal.contains(".."));
        for (position, dtype) in actual.iter().enumerate().filter_map(|(at, dtype)| Some((at, (*dtype)?))) {
            let Some((variable, allowed)) = parameters.get(position).or(repeated) else {
                return Err(format!("`{op_type}` has no {side} {position} in opset {opset}"));
            };
            if !u64::from_str_radix(allowed, 16).is_ok_and(|allowed| allowed >> dtype_code(dtype) & 1 == 1) {
                return Err(format!("{side} {position} of `{op_type}` cannot be {dtype} in opset {opset}"));
            }
            let first = *variables.entry(variable).or_insert(dtype);
            if first != dtype && *variable != "_" {
                return Err(format!("`{op_type}` cannot mix {first} and {dtype} in opset {opset}"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_opset() {
        let allows = |op_type, opset, inputs: &[DType]| {
            check(op_type, opset, &Vec::from_iter(inputs.iter().copied().map(Some)), &[Some(inputs[0])]).is_ok()
        };
        assert!(allows("Sum", 18, &[DType::F32; 3]) && !allows("Sum", 18, &[DType::I64; 2]));
        assert!(allows("Relu", 14, &[DType::I32]) && !allows("Relu", 13, &[DType::I32]));
        assert!(allows("Pow", 12, &[DType::F32, DType::F64]) && !allows("Pow", 11, &[DType::F32, DType::F64]));
        assert!(allows("Sin", 7, &[DType::F32]) && !allows("Sin", 6, &[DType::F32]));
        assert!(allows("Upsample", 9, &[DType::F32; 2]) && !allows("Upsample", 10, &[DType::F32; 2]));
    }
}
