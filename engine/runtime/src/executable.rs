//! A program, and a device that loads one.

use rulec_codegen::{Image, Join, Plan};
use rulec_ir::{Bindings, Datum};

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

    /// Puts the outputs in the place of the inputs, and adds the time of each launch to `profile`. An input
    /// may lie on any device.
    fn run(&self, pool: &Pool, data: &mut Vec<Datum>, bindings: &Bindings, profile: Profile) -> Result<(), RunError>;

    /// As [`Executable::run`], but may give as [residents](Datum::Resident) the outputs that are `staying`. Those
    /// beyond its end are not. They lie in new memory, so a run that fails has changed nothing.
    fn run_keeping(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        _staying: &[bool],
        profile: Profile,
    ) -> Result<(), RunError> {
        self.run(pool, data, bindings, profile)
    }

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
