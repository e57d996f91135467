//! How a model's domains and op types correspond to the names of ops in a graph.

use rulec_dsl::ast::OpItem;
use rulec_ir::Name;

const STANDARD: &str = "onnx";

/// The library's dialects, which a domain of the same name in a model has nothing to do with.
const DIALECTS: [&str; 5] = ["aten", "core", STANDARD, "stablehlo", "tf"];

/// The standard domain has two spellings, of which this gives the empty one.
pub fn canonical(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The name of a model's op in the library, unless that name would mean some other op.
pub fn library_name(domain: &str, op_type: &str) -> Option<Name> {
    let reserved = DIALECTS.contains(&domain.split('.').next().unwrap_or_default());
    let dialect = if canonical(domain).is_empty() { STANDARD } else { domain };
    (!reserved && !op_type.contains('.')).then(|| Name::from(&format!("{dialect}.{op_type}")))
}

/// The name of the op that this one is a form of.
pub fn newest_name(name: Name, op: &OpItem) -> Name {
    op.before.and_then(|before| name.strip_suffix(&format!(".before{before}")).map(Name::from)).unwrap_or(name)
}

/// The domain and op type of a declared op's newest form.
pub fn split(name: Name) -> (&'static str, &'static str) {
    match name.as_str().rsplit_once('.') {
        Some((STANDARD, op_type)) => ("", op_type),
        Some(parts) => parts,
        None => ("local", name.as_str()),
    }
}
