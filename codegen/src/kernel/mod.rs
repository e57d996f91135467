//! The kernel IR: structured SSA over scalars and short vectors, with explicit loops and memory accesses.
//!
//! It knows no sizes and no addresses, which arrive as arguments, so equal layers give equal kernels.

mod array;
mod builder;
mod elementary;
mod family;
mod half;
mod point;
mod polynomial;
mod routine;
mod semantics;
mod simt;
mod store;
mod value;
mod walk;

use std::sync::Arc;

use rulec_ir::{Compare, DType};

pub use array::{Array, Lanes, SHORT_STRIDE};
pub use builder::{Builder, Instructions};
pub use family::{Member, families};
pub use half::{narrow, widen};
pub use point::{Loaded, Point, coordinates, for_positions};
pub use polynomial::decay;
pub use semantics::{SHORT_SUM, combine, fold_lanes, greater, sum_dtype, unary};
pub use simt::WARP;
pub use value::Val;

/// A position in [`Kernel::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u32);

impl Register {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A scalar if it has one lane. The dtype is never a half float: those travel as their `u16` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub dtype: DType,
    pub lanes: usize,
}

/// The dtype of the registers that hold values of `dtype`.
fn carrier(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::U16 } else { dtype }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// What the argument at this position points to.
    Argument(usize),
    /// The running thread's own [`Kernel::scratch`] bytes.
    Scratch,
}

/// Elements of a memory, with no promise of alignment. A vector index names each lane's element, and a scalar
/// one the first of a run. Lanes that the mask turns off touch no memory, and load as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub memory: Memory,
    pub index: Register,
    pub mask: Option<Register>,
}

/// As the machine does it: dividing an integer by 0 and shifting by the width or more are undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

/// A lanewise function whose operands and result have one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// `a * b + c`, rounded once where the target can.
    MulAdd,
    Min,
    Max,
    /// Floats only, like the rest.
    Abs,
    CopySign,
    Floor,
    Ceil,
    Round,
    Sqrt,
    /// The C library's function of this name, or its `float` twin.
    Library(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    /// A scalar with these bits.
    Constant(u64),
    /// 0, 1, 2 and so on.
    LaneNumbers,
    /// The `i64` argument at this position.
    Argument(usize),
    /// The bounds of the tasks that this call is to do.
    FirstTask,
    EndTask,
    Splat(Register),
    /// Lanes picked from two vectors laid end to end.
    Shuffle(Register, Register, Vec<usize>),
    Arithmetic(Arithmetic, Register, Register),
    Compare(Compare, Register, Register),
    Select(Register, Register, Register),
    Call(Function, Vec<Register>),
    /// As `core.cast`, but never to bool.
    Convert(Register),
    /// A float times 2 to the power of an `i32`.
    Scale(Register, Register),
    /// Whether any lane of a vector of bools is true.
    Any(Register),
    /// A float as a signed integer, rounded towards 0. The result must not be used unless it is in range.
    Truncate(Register),
    /// The f32 that has the value of the f16 with these bits.
    WidenHalf(Register),
    /// The bits of the f16 that is nearest to an f32.
    NarrowHalf(Register),
    /// Takes each `i32` lane as four bytes, unsigned on the left and signed on the right, and adds their products to
    /// the third operand. It needs VNNI, or a GPU.
    ByteProducts(Register, Register, Register),
    /// The same for signed bytes on both sides. It needs NEON's dot products.
    SignedByteProducts(Register, Register, Register),
    /// The same for f32 lanes that each hold two bf16. It needs an instruction for that.
    Bf16Products(Register, Register, Register),
    /// Two `i16` for each such lane, each the sum of two neighbouring products, which must fit. It needs AVX2.
    BytePairs(Register, Register),
    /// The `i32` sum of each two neighbours of those.
    PairSums(Register),
    Bitcast(Register),
    Load(Access),
    Simt(Simt),
}

/// What each 32-bit word of a tensor core's operands holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factors {
    /// An f32, of which it ignores the lowest 13 bits.
    Tf32,
    /// Two f16, or two bf16.
    Halves(DType),
    /// Four `u8` on the left, and four `i8` on the right.
    Bytes,
}

/// A byte of a memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub memory: Memory,
    pub offset: Register,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Simt {
    /// The thread's number in its block, and the block's in the grid.
    Thread,
    Block,
    /// A vector of these scalars.
    Join(Vec<Register>),
    /// The `u32` that this register holds in the thread whose number differs in these bits. The whole warp asks.
    Exchange(Register, usize),
    /// Whether a condition holds in every thread of the warp.
    Everywhere(Register),
    /// A warp's product of 16 lines of words with 8, added to four sums in each thread. Each register of `right` is
    /// four words of depth.
    Multiply {
        factors: Factors,
        left: Vec<Register>,
        right: Vec<Register>,
        sums: [Register; 4],
    },
    /// Four matrices of 8 x 8 half words from shared memory. Each thread names a row, and gets a word of each matrix.
    Matrices {
        row: Address,
        transposed: bool,
    },
    /// Gives a `u32` counter and adds 1 to it, atomically. After `last` it goes back to 0.
    Count {
        counter: Address,
        last: Register,
    },
    /// Two f32, rounded to half floats of this dtype, in one word.
    Pack(DType, [Register; 2]),
    /// An f32 rounded to what a tensor core keeps of it.
    RoundToTf32(Register),
    /// `2^x` and `1 / x`, within two units of the last place. They take and give 0 for what is subnormal.
    Exp2(Register),
    Reciprocal(Register),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Waits for every thread of the block, and for their stores.
    Barrier,
    /// Waits for the launch before this one to end, and lets the one after it start as far as its own wait.
    TakeTurn,
    /// Orders the thread's accesses to global memory, as other blocks see them.
    Fence,
    /// Starts to copy 4, 8 or 16 bytes to shared memory. Unless they `exist`, it reads nothing and writes zeros.
    Copy { to: Address, from: Address, bytes: usize, exist: Register },
    /// Makes a group of the copies that the thread has started since the last.
    CloseCopies,
    /// Waits until all but this many of the thread's latest groups are done.
    AwaitCopies(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub yields: Vec<Register>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub counter: Register,
    pub start: Register,
    pub end: Register,
    pub step: Register,
    /// They start as `initial`, take what the body yields, and keep their last values after the loop.
    pub carried: Vec<Register>,
    pub initial: Vec<Register>,
    pub body: Block,
}

/// The level that a prefetch fills. The first is for what is needed next, and too small for whole strips of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cache {
    First,
    Second,
}

/// An argument of a routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Passed {
    Scalar(Register),
    Address(Memory),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Let(Register, Expression),
    Store(Access, Register),
    /// Asks for the byte at this offset to be brought into a cache. It need not exist.
    Prefetch(Memory, Register, Cache),
    /// Has the C library copy some bytes from the second place to the first.
    Copy([Address; 2], Register),
    Simt(Effect),
    /// Runs a routine, which is a kernel with no tasks. It has the caller's scratch memory, and these arguments.
    Call(Arc<Kernel>, Vec<Passed>),
    Loop(Loop),
    If {
        condition: Register,
        arms: [Block; 2],
        results: Vec<Register>,
    },
}

/// A function that does a range of tasks. Different tasks write different elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub types: Vec<Ty>,
    pub body: Block,
    pub scratch: usize,
    /// On a GPU, the threads of a block and the number of arguments. Both are 0 on a CPU.
    pub threads: usize,
    pub parameters: usize,
}
