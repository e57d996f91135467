//! `.bounds`: what the elements of an integer tensor lie between, by the core ops that compute it.
//!
//! ```text
//! codes: u8, an input                0 to 255
//! wide = core.cast(codes, to = i32)  0 to 255
//! zero, a constant of 128s           128 to 128
//! core.sub(wide, zero)               -128 to 127
//! ```

use rulec_dsl::Form;
use rulec_ir::{Binary, Core};

use crate::subject::Subject;

/// Further up than this, a value may be any of its dtype.
const MAX_DEPTH: usize = 10;

type Bounds = (i128, i128);

/// `None` unless the tensor holds integers.
pub fn bounds<S: Subject>(subject: &S, id: S::Id) -> Option<Bounds> {
    within_depth(subject, id, MAX_DEPTH)
}

fn within_depth<S: Subject>(subject: &S, id: S::Id, depth: usize) -> Option<Bounds> {
    let (least, most) = subject.info(id).ty.dtype()?.int_range()?;
    // What does not fit the dtype wraps.
    let exact = exact(subject, id, depth).filter(|exact| exact.0 >= least && exact.1 <= most);
    Some(exact.unwrap_or((least, most)))
}

/// The bounds if nothing wraps.
fn exact<S: Subject>(subject: &S, id: S::Id, depth: usize) -> Option<Bounds> {
    let info = subject.info(id);
    if let Some(known) = info.tensor().cloned().or_else(|| info.splat()) {
        return known.int_bounds();
    }
    let Some(node) = subject.definitions(id, &|_| true).pop() else {
        return info.constant.then(|| subject.elements(id))??.int_bounds();
    };
    let operand = |at: usize| within_depth(subject, node.operands[at]?, depth.checked_sub(1)?);
    let Form::Primitive(core) = &node.instance.form else { return None };
    match core {
        Core::Cast { .. } | Core::Broadcast { .. } | Core::Reshape { .. } | Core::Transpose { .. } => operand(0),
        Core::Slice { .. } | Core::Gather { .. } => operand(0),
        Core::Binary(Binary::Add) => operand(0).zip(operand(1)).map(|(a, b)| (a.0 + b.0, a.1 + b.1)),
        Core::Binary(Binary::Sub) => operand(0).zip(operand(1)).map(|(a, b)| (a.0 - b.1, a.1 - b.0)),
        _ => None,
    }
}
