//! Constants, with how they came about, which says how far another way of computing them may round otherwise.
//!
//! Two tools that fold a batch norm get `w * (scale / root)` and `w * scale / root`. So a weight that is computed here
//! matches one of the other model that took another number of steps, if each element is within [`UNITS`] in the last
//! place. Two stored weights have both taken no step, and must have the same bits.

use std::rc::Rc;

use rulec_ir::{Binary, Core, DType, Datum, Dim, Fold, Host, Tensor, Unary};

use super::view::{Rows, View};

const UNITS: f64 = 4.0;

/// The most elements of a tensor that is made here.
const MAX_ELEMENTS: usize = 1 << 28;

/// So many rows are copied side by side, so that a transpose reads whole lines of the cache.
const BAND: usize = 32;

/// So many elements tell most weights apart.
const GLANCE: usize = 16;

#[derive(Clone)]
pub struct Weight {
    pub tensor: Tensor,
    /// The longest chain of rounding operations behind it.
    pub steps: u32,
    /// If it comes from a sum, the same sum of absolute values: a sum's error goes by its terms, which may cancel.
    terms: Option<Tensor>,
}

impl Weight {
    pub fn stored(tensor: Tensor) -> Weight {
        Weight { tensor, steps: 0, terms: None }
    }

    /// A small constant that a rule has folded, in steps that are no longer known.
    pub fn folded(tensor: Tensor) -> Weight {
        let terms = tensor.to_f64s().ok().map(|values| values.iter().map(|value| 8.0 * value.abs()).collect());
        let terms = terms.and_then(|terms| Tensor::new(tensor.shape().into(), terms).cast(tensor.dtype()).ok());
        Weight { terms: terms.filter(Tensor::all_finite), tensor, steps: 1 }
    }

    /// The result of a primitive. `None` if it fails.
    pub fn computed(op: &Core, operands: &[Weight], host: &mut dyn Host) -> Option<Weight> {
        let mut apply = |op: &Core, operands: Vec<Tensor>| {
            let operands: Vec<Option<Datum>> = operands.into_iter().map(|tensor| Some(tensor.into())).collect();
            op.eval(&operands, &[], host).ok()?.first()?.as_tensor().cloned()
        };
        let tensor = apply(op, operands.iter().map(|operand| operand.tensor.clone()).collect())?;
        if !tensor.dtype().is_float() {
            return Some(Weight::stored(tensor));
        }
        let moves = matches!(op, Core::Concat { .. } | Core::Gather { .. } | Core::Pad { .. } | Core::Select);
        // Every tool rounds a cast alike.
        let rounds = !moves && !matches!(op, Core::Cast { .. });
        let steps = operands.iter().map(|operand| operand.steps).max().unwrap_or(0) + u32::from(rounds);
        let inherits = operands.iter().any(|operand| operand.terms.is_some());
        let on_sizes = match op {
            Core::Binary(Binary::Add | Binary::Sub) => Some(Core::Binary(Binary::Add)),
            Core::Dot(_) | Core::Reduce { fold: Fold::Sum, .. } => Some(op.clone()),
            Core::Unary(Unary::Neg) if inherits => Some(Core::Unary(Unary::Abs)),
            Core::Binary(Binary::Mul | Binary::Div) if inherits => Some(op.clone()),
            _ => (moves && inherits).then(|| op.clone()),
        };
        let terms = on_sizes.and_then(|on_sizes| {
            let sizes = operands.iter().enumerate().map(|(position, operand)| match &operand.terms {
                Some(terms) if position == 0 || *op != Core::Binary(Binary::Div) => Some(terms.clone()),
                _ if operand.tensor.dtype().is_float() => apply(&Core::Unary(Unary::Abs), vec![operand.tensor.clone()]),
                _ => Some(operand.tensor.clone()),
            });
            let sizes = sizes.collect::<Option<Vec<_>>>()?;
            apply(&on_sizes, sizes)
        });
        Some(Weight { tensor, steps, terms })
    }

    /// The elements that a view reads, in its shape. `None` if it has symbols, or is very large.
    pub fn read<Source: Clone>(&self, view: &View<Source>) -> Option<Weight> {
        let shape: Vec<usize> = view.shape.iter().map(Dim::as_usize).collect::<Option<_>>()?;
        let count = Tensor::count(&shape)?;
        let read = |tensor: &Tensor| match tensor.dtype().size() {
            _ if view.is_whole() && count == tensor.len() => Some(tensor.reshaped(shape.clone())),
            _ if count == 0 => Tensor::from_bytes(tensor.dtype(), shape.clone(), Default::default()).ok(),
            _ if count > MAX_ELEMENTS => None,
            1 => picked::<1>(tensor, view, &shape),
            2 => picked::<2>(tensor, view, &shape),
            4 => picked::<4>(tensor, view, &shape),
            8 => picked::<8>(tensor, view, &shape),
            _ => picked::<16>(tensor, view, &shape),
        };
        Some(Weight { tensor: read(&self.tensor)?, steps: self.steps, terms: self.terms.as_ref().and_then(read) })
    }

    /// All of it, with a stride of 0 along each axis that only repeats.
    pub fn into_view(self) -> View<Rc<Weight>> {
        let (shape, bytes) = (self.tensor.shape(), self.tensor.bytes());
        let varies = |&axis: &usize| {
            let step = shape[axis + 1..].iter().product::<usize>() * self.tensor.dtype().size();
            let repeats = |block: &[u8]| block[step..] == block[..block.len() - step];
            bytes.is_empty() || (shape[axis] > 1 && !bytes.chunks(shape[axis] * step).all(repeats))
        };
        let (axes, shape): (Vec<usize>, _) = ((0..shape.len()).filter(varies).collect(), self.tensor.ty().shape);
        let once = View::whole((), &shape).select(&axes);
        match self.read(&once) {
            Some(weight) => View::whole(Rc::new(weight), &once.shape).spread(&axes, &shape),
            None => View::whole(Rc::new(self), &shape),
        }
    }

    /// Whether the two may be one number, rounded in two ways. They have one dtype and length.
    pub fn is_near(&self, other: &Weight) -> bool {
        self.steps != other.steps && [GLANCE, usize::MAX].iter().all(|&count| self.starts_near(other, count))
    }

    fn starts_near(&self, other: &Weight, count: usize) -> bool {
        let (dtype, count) = (self.tensor.dtype(), count.min(self.tensor.len()));
        let start = |tensor: &Tensor| {
            Tensor::from_bytes(dtype, vec![count], tensor.bytes().slice(..count * dtype.size())).ok()?.to_f64s().ok()
        };
        let (Some(ours), Some(theirs)) = (start(&self.tensor), start(&other.tensor)) else { return false };
        let terms = self.terms.as_ref().or(other.terms.as_ref()).and_then(start);
        // Below this, an f32 has fewer digits.
        let least = if dtype == DType::F32 { f64::from(f32::MIN_POSITIVE) } else { 0.0 };
        ours.iter().zip(&theirs).enumerate().all(|(at, (a, b))| {
            let size = terms.as_ref().map_or(a.abs(), |terms| terms[at]).max(least);
            a == b || (size.is_finite() && (a - b).abs() <= UNITS * dtype.epsilon() * size)
        })
    }
}

/// `None` if a position is out of range, as that of a slice is that no run can take.
fn picked<const SIZE: usize>(tensor: &Tensor, view: &View<impl Clone>, shape: &[usize]) -> Option<Tensor> {
    let elements = tensor.bytes().as_chunks::<SIZE>().0;
    let Rows { starts, length, stride } = view.rows()?;
    let mut picked = vec![[0; SIZE]; starts.len() * length];
    for (starts, band) in starts.chunks(BAND).zip(picked.chunks_mut(BAND * length)) {
        for at in 0..length {
            for (row, start) in starts.iter().enumerate() {
                band[row * length + at] = *elements.get((start + at as i64 * stride) as usize)?;
            }
        }
    }
    Tensor::from_bytes(tensor.dtype(), shape.into(), picked.into_flattened().into()).ok()
}
