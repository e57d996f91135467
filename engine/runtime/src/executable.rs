//! A program, and a device that loads one.

use std::sync::Arc;

use bytes::Bytes;
use rulec_codegen::{Image, Join, Plan};
use rulec_ir::{Bindings, DType, Datum, Tensor};

use crate::{Meter, Pool, Profile, RunError};

/// The CPU, a GPU or its simulator.
pub trait Loader: Send + Sync {
    /// Puts the code and the weights on the device. The image was made for a target that it can run.
    fn load(&self, image: Image, pool: &Pool) -> Result<Box<dyn Executable>, RunError>;

    /// What its programs count their memory on.
    fn meter(&self) -> &Meter;
}

/// A loaded program, for every value of its graph's symbols and any number of runs at once.
pub trait Executable: Send + Sync {
    /// The most kernel launches of a run.
    fn launches(&self) -> usize;

    /// Whether it is for these sizes.
    fn admits(&self, bindings: &Bindings) -> bool;

    /// Puts the outputs in the place of the inputs, and adds the time of each launch to `profile`.
    fn run(&self, pool: &Pool, data: &mut Vec<Datum>, bindings: &Bindings, profile: Profile) -> Result<(), RunError>;

    /// A quicker way to run, at the sizes that the inputs' shapes give. `None` means that it did nothing. It may write an
    /// output over an input that nothing else holds, but on an error the inputs are as they were.
    fn offer(&self, _pool: &Pool, _data: &mut Vec<Datum>) -> Option<Result<(), RunError>> {
        None
    }

    /// `None` if it has no joins.
    fn sharer(&self) -> Option<&dyn Sharer> {
        None
    }

    /// Sets what its random ops draw from, unless they have seeds of their own.
    fn seed(&self, _seed: u64) {}

    /// `None` if it works in the host's memory, or cannot keep anything in its own.
    fn keeper(&self) -> Option<&dyn Keeper> {
        None
    }
}

/// Bytes in a device's memory, which no run changes.
pub trait Resident: Send + Sync {
    fn address(&self) -> u64;

    fn fetch(&self) -> Result<Bytes, RunError>;
}

/// A tensor that stays on a device from one run to the next.
#[derive(Clone)]
pub struct Kept {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) elements: Arc<dyn Resident>,
}

impl Kept {
    pub fn fetch(&self) -> Result<Tensor, RunError> {
        Ok(Tensor::from_bytes(self.dtype, self.shape.clone(), self.elements.fetch()?)?)
    }
}

/// A program whose inputs and outputs may stay on its device.
pub trait Keeper {
    fn keep(&self, tensor: &Tensor) -> Result<Kept, RunError>;

    /// As [`Executable::run`], with the inputs at some positions `kept` by this program. It gives the outputs at the
    /// positions that are `staying`. `data` has [`IN_PLACE`](crate::IN_PLACE) for both.
    ///
    /// `None` means that it did nothing, as it is not for these inputs.
    fn run_keeping(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        kept: &[(usize, Kept)],
        staying: &[usize],
        profile: Profile,
    ) -> Option<Result<Vec<Kept>, RunError>>;
}

/// A program that can put the outputs of its joins in the memory of their inputs.
pub trait Sharer {
    fn plan(&self) -> &Plan;

    fn meter(&self) -> &Meter;

    /// As [`Executable::run`]. `addresses` has one for each of the plan's joins that has room in
    /// `bindings`, and `data` has [`IN_PLACE`](crate::IN_PLACE) for those.
    ///
    /// # Safety
    /// The inputs fit the plan at these sizes. Each address is that of a buffer that nothing else uses meanwhile,
    /// and is laid out as its join says.
    unsafe fn run_sharing(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        addresses: &[(Join, usize)],
        profile: Profile,
    ) -> Result<(), RunError>;
}
