//! The dtypes and shapes that would do for a tensor that is still to be built.

use rulec_ir::DType;

/// A shape in which some sizes are open.
pub type Outline = Vec<Option<usize>>;

#[derive(Clone)]
pub struct Want {
    /// A bit for each dtype that would do.
    pub dtypes: u64,
    /// Whether it is only moved or cast, which is all that formats such as `f8e8m0` and `i4` are for.
    pub only_stored: bool,
    pub constant: bool,
    /// What an annotation says.
    pub demanded: Option<Outline>,
    pub hint: Option<Outline>,
    /// Whether a shape that broadcasts with the hint is as good.
    pub broadcasts: bool,
    /// In a full walk: whether it must have elements, shapes that it must broadcast with, and one to broadcast to.
    pub filled: bool,
    pub beside: Vec<Vec<usize>>,
    pub within: Option<Vec<usize>>,
    /// In a full walk, for the second factor of a product: the size of the axis that is summed over.
    pub depth: Option<usize>,
    /// In a full walk, whether its element gives the result a size, so that a leaf must be a number.
    pub is_size: bool,
}

pub fn outline(shape: &[usize]) -> Outline {
    shape.iter().copied().map(Some).collect()
}

impl Want {
    pub fn any() -> Want {
        Want {
            dtypes: u64::MAX,
            only_stored: true,
            constant: false,
            demanded: None,
            hint: None,
            broadcasts: false,
            filled: false,
            beside: vec![],
            within: None,
            depth: None,
            is_size: false,
        }
    }

    /// For the next term of a sum or product.
    pub fn beside(dtype: DType, shape: &[usize]) -> Want {
        Want { dtypes: 1 << dtype as u32, hint: Some(outline(shape)), broadcasts: true, ..Want::any() }
    }

    pub fn admits(&self, dtype: DType) -> bool {
        self.dtypes & (1 << dtype as u32) != 0
    }

    pub fn keep(&mut self, test: impl Fn(DType) -> bool) {
        DType::ALL.iter().filter(|dtype| !test(**dtype)).for_each(|dtype| self.dtypes &= !(1 << *dtype as u32));
    }

    /// The demanded sizes, filled in from the hint.
    pub fn shape(&self) -> Option<Outline> {
        let Some(mut sizes) = self.demanded.clone() else { return self.hint.clone() };
        for (size, hint) in sizes.iter_mut().rev().zip(self.hint.iter().flatten().rev()) {
            *size = size.or(*hint);
        }
        Some(sizes)
    }

    /// Whether a tensor of this rank may have `size` on `axis`.
    pub fn allows_size(&self, rank: usize, axis: usize, size: usize) -> bool {
        let facing = |other: &[usize]| (other.len() + axis).checked_sub(rank).map(|at| other[at]);
        (size != 0 || !self.filled)
            && self.depth.is_none_or(|depth| size == depth || axis != rank.saturating_sub(2))
            && self.beside.iter().all(|other| facing(other).is_none_or(|own| own == 1 || size == 1 || own == size))
            && self.within.iter().all(|other| facing(other).is_some_and(|own| size == 1 || own == size))
    }

    pub fn allows(&self, shape: &[usize]) -> bool {
        let demanded = |sizes: &Vec<Option<usize>>| {
            sizes.len() == shape.len() && sizes.iter().zip(shape).all(|(own, size)| own.is_none_or(|own| own == *size))
        };
        self.demanded.iter().all(demanded)
            && shape.iter().enumerate().all(|(axis, &size)| self.allows_size(shape.len(), axis, size))
    }
}
