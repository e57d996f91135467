//! How fast a device is. A back end says so, the search prices each form by it, and a profile shows how near it came.

/// Whole numbers, so that a search gives the same result wherever it is run for this device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rates {
    /// What one core does in a nanosecond: the arithmetic of a product, and bytes read or written.
    pub flops: u64,
    pub bytes: u64,
    /// The nanoseconds that any kernel takes besides.
    pub launch: u64,
    /// The f32 elements of a vector.
    pub lanes: u64,
    /// Whether maps and views are done in passing, and values keep the order in memory that their kernels give them.
    pub fuses: bool,
    /// Whether it has instructions for products of bf16.
    pub has_bf16: bool,
}

impl Rates {
    /// Those of a runtime of which nothing is known, such as the one that will read a file.
    pub const NOTIONAL: Rates = Rates { flops: 64, bytes: 16, launch: 2000, lanes: 8, fuses: false, has_bf16: false };

    /// The nanoseconds of a kernel.
    pub fn time(&self, flops: u64, bytes: u64) -> u64 {
        self.launch.saturating_add((flops / self.flops).max(bytes / self.bytes))
    }
}
