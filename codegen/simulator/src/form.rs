//! One instruction as its decoder sees it.

use crate::registers::{Mask, Registers, Slot, Type};

/// Computes registers from registers, in some lanes.
pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// An opcode and its operands, with every name resolved.
pub struct Form<'a> {
    pub opcode: &'a str,
    pub name: &'a str,
    pub modifiers: Vec<&'a str>,
    pub types: Vec<Type>,
    pub operands: Vec<Vec<Slot>>,
    /// What an address adds to its register.
    pub displacement: u64,
}

impl Form<'_> {
    /// The operands, if there are `N` and none is in braces.
    pub fn plain<const N: usize>(&self) -> Option<[Slot; N]> {
        self.operands.concat().try_into().ok().filter(|_| self.operands.len() == N)
    }

    /// An instruction that sets its first operand to `function` of the others, which are read as `types`.
    pub fn lanewise<const N: usize>(
        &self,
        types: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Option<Compute> {
        let slots = Some(self.operands.concat()).filter(|slots| slots.len() == N + 1)?;
        let (result, sources): (Slot, [Slot; N]) = (slots[0], slots[1..].try_into().ok()?);
        Some(Box::new(move |registers, mask| {
            let values: [_; N] = std::array::from_fn(|n| registers.read(sources[n], types[n]));
            let results = std::array::from_fn(|lane| function(std::array::from_fn(|n| values[n][lane])));
            registers.write(result, mask, &results);
        }))
    }
}
