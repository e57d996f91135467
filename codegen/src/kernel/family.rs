//! Families: kernels that differ only in their sizes and zero points, and so can be one that takes those as arguments.
//!
//! What is the same in the whole family stays a constant, and a kernel with no relative stays as it is:
//!
//! ```text
//! one member      for i in 0..96  { y[i] = x[2 * i + 96] }
//! another         for i in 0..240 { y[i] = x[2 * i + 240] }
//! their family    for i in 0..a   { y[i] = x[2 * i + a] }
//! ```

use indexmap::{IndexMap, IndexSet};
use rulec_ir::{DType, Dim};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Arithmetic, Expression, Kernel, Register, Statement};
use crate::plan::Argument;

/// Greater constants are bit patterns and not sizes.
const LARGEST_SIZE: u64 = 1 << 48;

/// What a kernel has in a place where its relatives may have something else.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Filling {
    Constant(u64),
    /// Its argument at this position.
    Argument(usize),
}

/// What became of a kernel.
#[derive(Clone, Default)]
pub struct Member {
    /// The number of its family's kernel.
    pub kernel: usize,
    arguments: Vec<Filling>,
}

/// A kernel's own part of its family's.
struct Fillings {
    number: usize,
    scratch: usize,
    addresses: Vec<Filling>,
    sizes: Vec<Filling>,
}

impl Member {
    /// The arguments of the family's kernel, for a launch that had these.
    pub fn arguments(&self, own: &[Argument]) -> Vec<Argument> {
        let argument = |filling: &Filling| match *filling {
            Filling::Constant(size) => Argument::Integer(Dim::from(size as i64)),
            Filling::Argument(position) => own[position].clone(),
        };
        self.arguments.iter().map(argument).collect()
    }
}

/// A kernel for each family, and what became of each of `kernels`. They are for a CPU.
pub fn families(kernels: Vec<Kernel>) -> (Vec<Kernel>, Vec<Member>) {
    let mut members = vec![Member::default(); kernels.len()];
    let mut families = IndexMap::<Kernel, Vec<Fillings>, FxBuildHasher>::default();
    for (number, mut kernel) in kernels.into_iter().enumerate() {
        let fillings = hollow_out(&mut kernel, number);
        families.entry(kernel).or_default().push(fillings);
    }
    let fill = |(family, (mut kernel, relatives)): (usize, (Kernel, Vec<Fillings>))| {
        let differing = fill_in(&mut kernel, &relatives);
        for (at, Fillings { number, addresses, .. }) in relatives.into_iter().enumerate() {
            let arguments = addresses.into_iter().chain(differing.iter().map(|sizes| sizes[at])).collect();
            members[number] = Member { kernel: family, arguments };
        }
        kernel
    };
    (families.into_iter().enumerate().map(fill).collect(), members)
}

/// Takes out what relatives may differ in. Each size leaves a read of the argument with that size's number.
fn hollow_out(kernel: &mut Kernel, number: usize) -> Fillings {
    let (divisors, types) = (divisors_of_vectors(kernel), &kernel.types);
    // An argument has 64 bits, of which a narrower number takes the lowest.
    let as_size = |register: &Register, bits: u64| match types[register.index()].dtype {
        _ if divisors.contains(register) => None,
        DType::I64 => Some(bits).filter(|&bits| bits <= LARGEST_SIZE),
        DType::I32 | DType::I8 | DType::U8 => Some(u64::from(bits as u32)),
        _ => None,
    };
    let (mut addresses, mut sizes) = (IndexSet::new(), vec![]);
    kernel.body.edit(|statement| {
        for position in statement.addresses() {
            *position = addresses.insert_full(Filling::Argument(*position)).0;
        }
        let Statement::Let(register, expression) = statement else { return };
        match *expression {
            Expression::Constant(bits) if let Some(size) = as_size(register, bits) => {
                sizes.push(Filling::Constant(size))
            }
            Expression::Argument(position) => sizes.push(Filling::Argument(position)),
            _ => return,
        }
        *expression = Expression::Argument(sizes.len() - 1);
    });
    Fillings { number, scratch: std::mem::take(&mut kernel.scratch), addresses: Vec::from_iter(addresses), sizes }
}

/// No CPU divides a vector of integers, except by a constant.
fn divisors_of_vectors(kernel: &Kernel) -> FxHashSet<Register> {
    let mut sources = Vec::from_iter((0..kernel.types.len() as u32).map(Register));
    let mut divisors = FxHashSet::default();
    kernel.body.walk(&mut |statement| match statement {
        Statement::Let(register, Expression::Splat(from) | Expression::Convert(from)) => {
            sources[register.index()] = sources[from.index()];
        }
        // `safe_divisor` chooses between the divisor and 1.
        Statement::Let(register, Expression::Select(_, _, from)) => sources[register.index()] = sources[from.index()],
        Statement::Let(quotient, Expression::Arithmetic(Arithmetic::Div | Arithmetic::Rem, _, divisor))
            if kernel.types[quotient.index()].lanes > 1 =>
        {
            divisors.insert(sources[divisor.index()]);
        }
        _ => {}
    });
    divisors
}

/// Puts back the constants that all have. Gives each relative's filling of each argument that follows the addresses.
fn fill_in(kernel: &mut Kernel, relatives: &[Fillings]) -> IndexSet<Vec<Filling>> {
    let mut differing = IndexSet::new();
    kernel.scratch = relatives.iter().map(|each| each.scratch).max().unwrap_or(0);
    kernel.body.edit(|statement| {
        let Statement::Let(_, expression) = statement else { return };
        let Expression::Argument(size) = *expression else { return };
        let fillings = Vec::from_iter(relatives.iter().map(|each| each.sizes[size]));
        *expression = match fillings[0] {
            Filling::Constant(bits) if fillings.iter().all(|&other| other == fillings[0]) => Expression::Constant(bits),
            _ => Expression::Argument(relatives[0].addresses.len() + differing.insert_full(fillings).0),
        };
    });
    differing
}
