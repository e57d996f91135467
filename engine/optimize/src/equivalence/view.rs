//! A tensor as a way of reading a flat list of elements, which transposes, slices, broadcasts and reshapes only change.
//!
//! ```text
//! x: [B, S, 8]                 strides [8·S, 8, 1]        runs: 8·B·S by 1, which is all of x
//! reshaped to [B, S, 2, 4]     strides [8·S, 8, 4, 1]     the same
//! transposed by [0, 2, 1, 3]   strides [8·S, 4, 8, 1]     runs: B by 8·S, 2 by 4, S by 8, 4 by 1
//! ```

use rulec_ir::Dim;

#[derive(Clone)]
pub struct View<Source> {
    pub source: Source,
    /// How many elements the source has.
    pub total: Dim,
    pub offset: Dim,
    pub shape: Vec<Dim>,
    pub strides: Vec<Dim>,
}

impl<Source: Clone> View<Source> {
    /// All of `source`, in order.
    pub fn whole(source: Source, shape: &[Dim]) -> Self {
        let strides = (1..=shape.len()).map(|next| Dim::product(&shape[next..])).collect();
        View { source, total: Dim::product(shape), offset: Dim::ZERO, shape: shape.into(), strides }
    }

    /// The sizes and strides with the fewest axes that read the same elements in the same order.
    pub fn runs(&self) -> Vec<(Dim, Dim)> {
        let mut runs: Vec<(Dim, Dim)> = vec![];
        for (size, stride) in self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != Dim::ONE) {
            match runs.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (&outer.0 * size, stride.clone()),
                _ => runs.push((size.clone(), stride.clone())),
            }
        }
        runs
    }

    pub fn is_whole(&self) -> bool {
        let is_in_order = self.runs().iter().all(|(_, stride)| *stride == Dim::ONE) && self.runs().len() <= 1;
        is_in_order && self.offset == Dim::ZERO && Dim::product(&self.shape) == self.total
    }

    /// Whether the elements may differ along this axis.
    pub fn varies(&self, axis: usize) -> bool {
        self.shape[axis] != Dim::ONE && self.strides[axis] != Dim::ZERO
    }

    /// These axes in this order, at position 0 of the others.
    pub fn select(&self, axes: &[usize]) -> Self {
        let pick = |list: &[Dim]| axes.iter().map(|&axis| list[axis].clone()).collect();
        View { shape: pick(&self.shape), strides: pick(&self.strides), ..self.clone() }
    }

    /// Undoes [`View::select`]: its axes become `axes` of `shape`, and it repeats along the others.
    pub fn spread(&self, axes: &[usize], shape: &[Dim]) -> Self {
        let mut strides = vec![Dim::ZERO; shape.len()];
        axes.iter().zip(&self.strides).for_each(|(&axis, stride)| strides[axis] = stride.clone());
        View { shape: shape.into(), strides, ..self.clone() }
    }

    /// `None` if only a run can say whether an axis is repeated.
    pub fn broadcast(&self, shape: &[Dim]) -> Option<Self> {
        let added = shape.len().checked_sub(self.shape.len())?;
        let kept: Vec<usize> = (0..self.shape.len()).filter(|&axis| self.shape[axis] != Dim::ONE).collect();
        let places: Vec<usize> = kept.iter().map(|axis| axis + added).collect();
        let fits = kept.iter().all(|&axis| self.shape[axis] == shape[axis + added]);
        fits.then(|| self.select(&kept).spread(&places, shape))
    }

    pub fn slice(&self, starts: &[Dim], shape: &[Dim], steps: &[i64]) -> Self {
        let skipped = starts.iter().zip(&self.strides).map(|(start, stride)| start * stride);
        let offset = skipped.fold(self.offset.clone(), |sum, term| &sum + &term);
        let strides = self.strides.iter().zip(steps).map(|(stride, &step)| stride * &Dim::from(step)).collect();
        View { offset, shape: shape.into(), strides, ..self.clone() }
    }

    /// `None` if an axis of `shape` would span several runs.
    pub fn reshape(&self, shape: &[Dim]) -> Option<Self> {
        let (mut runs, mut strides) = (self.runs(), vec![Dim::ZERO; shape.len()]);
        for (size, stride) in shape.iter().zip(&mut strides).rev().filter(|(size, _)| **size != Dim::ONE) {
            let (length, step) = runs.pop()?;
            let rest = length.exact_div(size)?;
            if rest != Dim::ONE {
                runs.push((rest, size * &step));
            }
            *stride = step;
        }
        runs.is_empty().then(|| View { shape: shape.into(), strides, ..self.clone() })
    }

    /// Its elements in order, as rows of one length. `None` unless every size is fixed.
    pub fn rows(&self) -> Option<Rows> {
        let runs = self.runs().into_iter().map(|(size, stride)| Some((size.as_usize()?, stride.as_int()?)));
        let mut outer: Vec<(usize, i64)> = runs.collect::<Option<_>>()?;
        let ((length, stride), mut starts) = (outer.pop().unwrap_or((1, 0)), vec![self.offset.as_int()?]);
        for (size, stride) in outer {
            starts = starts.iter().flat_map(|start| (0..size as i64).map(move |at| start + at * stride)).collect();
        }
        Some(Rows { starts, length, stride })
    }
}

pub struct Rows {
    /// The position in the source of each row's first element.
    pub starts: Vec<i64>,
    pub length: usize,
    pub stride: i64,
}

#[cfg(test)]
mod tests {
    use rulec_dsl::{Evaluator, Library};
    use rulec_ir::{Core, Tensor};

    use super::*;

    /// An op that moves elements, and what it makes of the view.
    fn random_step(view: &View<()>, random: &mut fastrand::Rng) -> (Core, Option<View<()>>) {
        let sizes: Vec<i64> = view.shape.iter().map(|size| size.as_int().unwrap()).collect();
        match random.u8(..4) {
            0 => {
                let mut perm: Vec<usize> = (0..sizes.len()).collect();
                random.shuffle(&mut perm);
                (Core::Transpose { perm: perm.clone() }, Some(view.select(&perm)))
            }
            1 => {
                let grown = sizes.iter().map(|&size| if size == 1 { random.i64(1..3) } else { size });
                let shape: Vec<Dim> = [2].into_iter().chain(grown).map(Dim::from).collect();
                (Core::Broadcast { shape: shape.clone() }, view.broadcast(&shape))
            }
            2 => {
                let steps: Vec<i64> = sizes.iter().map(|_| [1, 1, 2, -1][random.usize(..4)]).collect();
                let starts = sizes.iter().zip(&steps).map(|(size, step)| if *step < 0 { size - 1 } else { size / 4 });
                let counts = sizes.iter().zip(&steps).map(|(size, step)| (size - size / 4 - 1) / step.abs() + 1);
                let (starts, sizes): (Vec<Dim>, Vec<Dim>) = starts.map(Dim::from).zip(counts.map(Dim::from)).unzip();
                let sliced = view.slice(&starts, &sizes, &steps);
                (Core::Slice { starts, sizes, steps }, Some(sliced))
            }
            _ => {
                let (mut left, mut shape) = (sizes.iter().product::<i64>(), vec![]);
                for _ in 0..random.usize(..4) {
                    let size = Some(random.i64(1..5)).filter(|size| left % size == 0).unwrap_or(1);
                    left /= size;
                    shape.push(Dim::from(size));
                }
                shape.push(left.into());
                (Core::Reshape { shape: shape.clone() }, view.reshape(&shape))
            }
        }
    }

    #[test]
    fn a_view_reads_what_the_ops_give() {
        let (library, mut random, mut checked) = (Library::new(&[]), fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let mut tensor = Tensor::new(vec![2, 4, 1, 6], (0..48i64).collect());
            let mut view = View::whole((), &tensor.ty().shape);
            for _ in 0..4 {
                let (op, Some(next)) = random_step(&view, &mut random) else { continue };
                let results = op.eval(&[Some(tensor.into())], &[], &mut Evaluator::new(&library, 0)).unwrap();
                (tensor, view) = (results[0].as_tensor().unwrap().clone(), next);
                let wanted = tensor.to_i64s().unwrap();
                let Rows { starts, length, stride } = view.rows().unwrap();
                let found = starts.iter().flat_map(|start| (0..length as i64).map(move |at| start + at * stride));
                assert_eq!(Vec::from_iter(found), wanted);
                assert_eq!(view.is_whole(), wanted.iter().copied().eq(0..48));
                checked += 1;
            }
        }
        assert!(checked > 900);
    }
}
