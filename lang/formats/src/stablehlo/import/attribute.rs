//! Attributes, as an op's declaration wants them.

use rulec_dsl::Kind;
use rulec_dsl::ast::OpItem;
use rulec_ir::{Attr, Attrs};

use crate::Result;
use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{Attribute, Entry, Operation, Ty};

/// These allow a faster or less precise result, or matter only between devices.
const HINTS: &[&str] = &[
    "algorithm",
    "channel_handle",
    "indices_are_sorted",
    "is_stable",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
    "precision_config",
    "result_accuracy",
    "sharding",
    "unique_indices",
    "use_global_device_ids",
];

/// The most elements of a list that is written as a tensor.
const MAX_LIST: usize = 4096;

/// The attributes, with the fields of dimension numbers and of a custom call's configuration among them.
fn entries<'o, 't>(operation: &'o Operation<'t>) -> impl Iterator<Item = &'o Entry<'t>> {
    operation.attributes.iter().flat_map(|entry| match &entry.value {
        Attribute::Fields(fields) => fields,
        Attribute::Dictionary(fields) if entry.name.ends_with("backend_config") => fields,
        _ => std::slice::from_ref(entry),
    })
}

/// An op that declares `result_dtype` or `result_shape` gets them from the type of its last result.
pub fn read_all(operation: &Operation, op: &OpItem, result: Option<&Ty>) -> Result<Attrs, Fault> {
    let mut attrs = Attrs::default();
    let declares = |name: &str| op.attr(name.into()).is_some();
    for Entry { name, value, .. } in entries(operation) {
        let Some(kind) = op.attr(name.as_str().into()).map(Kind::of) else {
            // A name with a dialect is an annotation, which any tool may drop.
            if name.contains('.') || HINTS.contains(&name.as_str()) || operation.name == "stablehlo.custom_call" {
                continue;
            }
            fault!(operation.at, "`{}` has no attribute `{name}`", operation.name);
        };
        let Some(attr) = read(value, kind) else {
            fault!(operation.at, "the attribute `{name}` of `{}` has the wrong type", operation.name);
        };
        attrs.set(name.as_str(), attr);
    }
    if let Some(&Ty::Tensor { dtype, .. }) = result.filter(|_| declares("result_dtype")) {
        attrs.set("result_dtype", Attr::DType(dtype));
    }
    if declares("result_shape") {
        let Some(shape) = result.and_then(Ty::fixed_shape) else {
            fault!(operation.at, "the result of `{}` must have a fixed shape", operation.name);
        };
        attrs.set("result_shape", Attr::ints(shape));
    }
    Ok(attrs)
}

/// Lists of lists become flat.
fn read(attribute: &Attribute, kind: Kind) -> Option<Attr> {
    let attr = match attribute {
        Attribute::Bool(flag) => Attr::Bool(*flag),
        Attribute::Int(value) => Attr::int(*value),
        Attribute::Float(value) => Attr::float(*value),
        Attribute::Str(text) | Attribute::Symbol(text) => Attr::Str(text.as_str().into()),
        Attribute::List(items) => {
            let items: Vec<Attr> = items.iter().map(|item| read(item, Kind::Any)).collect::<Option<_>>()?;
            Attr::List(
                items.iter().flat_map(|item| item.as_list().unwrap_or(std::slice::from_ref(item))).cloned().collect(),
            )
        }
        Attribute::Dense { elements, shape } if kind == Kind::Tensor && elements.shape() == shape => {
            Attr::Tensor(elements.clone())
        }
        Attribute::Dense { elements, shape } if !elements.dtype().is_float() => {
            let count = Some(shape.iter().product()).filter(|&count| count <= MAX_LIST)?;
            Attr::ints(elements.to_i64s().ok()?.into_iter().cycle().take(count))
        }
        _ => return None,
    };
    kind.coerce(&attr)
}

/// The functions that a custom call lists, then the one that its configuration names.
pub fn called_functions<'o>(operation: &'o Operation) -> Vec<&'o str> {
    let mut names = vec![];
    for list in ["called_computations", "called_func"] {
        match entries(operation).find(|entry| entry.name == list).map(|entry| &entry.value) {
            Some(Attribute::List(items)) => names.extend(items.iter().filter_map(Attribute::as_str)),
            Some(Attribute::Symbol(name)) => names.push(name),
            _ => {}
        }
    }
    names
}

/// The attributes of an unknown op, as text to write back. Any other kind of attribute marks what cannot be written.
pub fn verbatim(operation: &Operation, has_plain_types: bool) -> Attrs {
    let mut attrs = Attrs::default();
    for Entry { name, value, text } in operation.attributes.iter().filter(|entry| entry.name != "call_target_name") {
        let names_function = match value {
            Attribute::List(items) => items.iter().any(|item| matches!(item, Attribute::Symbol(_))),
            other => matches!(other, Attribute::Symbol(_)),
        };
        let text = text.filter(|_| !names_function).map(|text| Attr::Opaque(text.as_bytes().to_vec().into()));
        attrs.set(name.as_str(), text.unwrap_or(Attr::Bool(true)));
    }
    if !has_plain_types {
        attrs.set("types", Attr::Bool(true));
    }
    attrs
}
