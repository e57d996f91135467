//! The GPU that code is generated for.

use rulec_ir::{DType, Rates, refuse};

use crate::CodegenError;

/// The widest access to memory.
pub(super) const VECTOR_BYTES: usize = 16;
/// About how many a large GPU has. It is the same for all, so that results do not depend on the card.
pub(super) const MULTIPROCESSORS: usize = 132;

/// A generation of NVIDIA's GPUs. Its PTX also runs on every later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Architecture {
    Sm75,
    Sm80,
    /// Also stands for later graphics cards, whose tensor cores are likewise no quicker in tf32 than their other units.
    Sm86,
    Sm90,
}

/// How f32 products may be computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// With f32 multiply-adds.
    Whole,
    /// Or as three products on tensor cores, which keep 22 of each operand's 24 bits.
    Split,
    /// Or as one, which keeps 11.
    Tf32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    pub architecture: Architecture,
    pub precision: Precision,
}

impl Architecture {
    pub const ALL: [Architecture; 4] = [Architecture::Sm75, Architecture::Sm80, Architecture::Sm86, Architecture::Sm90];

    pub fn named(name: &str) -> Result<Architecture, CodegenError> {
        match Architecture::ALL.into_iter().find(|known| known.name() == name) {
            Some(architecture) => Ok(architecture),
            None => refuse!(
                CodegenError::Processor,
                "unknown GPU architecture `{name}`; the choices are sm_75, sm_80, sm_86 and sm_90"
            ),
        }
    }

    /// The one that suits a compute capability best.
    pub fn for_capability(major: i32, minor: i32) -> Result<Architecture, CodegenError> {
        Ok(match (major, minor) {
            (7, 5..) => Architecture::Sm75,
            (8, ..6) => Architecture::Sm80,
            (8 | 12, _) => Architecture::Sm86,
            (9.., _) => Architecture::Sm90,
            _ => refuse!(
                CodegenError::Processor,
                "the GPU has compute capability {major}.{minor}, and 7.5 or later is needed"
            ),
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Architecture::Sm75 => "sm_75",
            Architecture::Sm80 => "sm_80",
            Architecture::Sm86 => "sm_86",
            Architecture::Sm90 => "sm_90",
        }
    }

    /// The most shared memory that a block may have on every GPU that runs its code.
    pub fn shared_bytes(self) -> usize {
        if self == Architecture::Sm75 { 64 << 10 } else { 99 << 10 }
    }

    pub(super) fn copies_in_background(self) -> bool {
        self != Architecture::Sm75
    }

    /// The half floats that its tensor cores multiply.
    pub(super) fn halves(self) -> &'static [DType] {
        if self == Architecture::Sm75 { &[DType::F16] } else { &[DType::F16, DType::BF16] }
    }
}

impl Gpu {
    /// A notional GPU does 16 TFLOP/s, reads 1 TB/s, and takes 4 µs for a launch. Its time is counted in 4 ps, so that
    /// its products cost what a notional core's do.
    pub const RATES: Rates = Rates { bytes: 4, launch: 1_000_000, ..Rates::NOTIONAL };
}
