//! The GPU that code is generated for.

use rulec_ir::{OpError, refuse};

/// A generation of NVIDIA's GPUs. Its PTX also runs on every later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    Sm80,
    Sm90,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    pub architecture: Architecture,
    /// Whether f32 products may round their operands to 10 bits, and run on tensor cores.
    pub tf32: bool,
}

impl Architecture {
    pub fn named(name: &str) -> Result<Architecture, OpError> {
        match [Architecture::Sm80, Architecture::Sm90].into_iter().find(|known| known.name() == name) {
            Some(architecture) => Ok(architecture),
            None => refuse!("unknown GPU architecture `{name}`; the choices are sm_80 and sm_90"),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Architecture::Sm80 => "sm_80",
            Architecture::Sm90 => "sm_90",
        }
    }
}
