//! One instruction as its decoder sees it.

use std::array::from_fn;

use crate::registers::{Class, Mask, Registers, Row, Slot, Type};

/// Computes registers from registers, in some lanes.
pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// `work` with the CPU's wide vectors and fused multiply-adds, if it has them. It must be inlined to get them.
pub fn vectorised(work: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Compute {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide(work: &impl Fn(&mut Registers, Mask), registers: &mut Registers, mask: Mask) {
            work(registers, mask);
        }
        // SAFETY: this CPU has the features.
        return Box::new(move |registers, mask| unsafe { wide(&work, registers, mask) });
    }
    Box::new(work)
}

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
        // Most instructions are on words, which need no copies that are widened.
        if !result.wide && types.iter().all(|ty| ty.bits == 32) {
            let kept = types.map(|ty| if ty.class == Class::Signed { u64::MAX } else { u32::MAX.into() });
            return Some(Box::new(move |registers, mask| {
                let (rows, mut results) = (sources.map(|source| &registers.0[source.row]), Row::default());
                for (lane, result) in results.iter_mut().enumerate() {
                    *result = function(from_fn(|n| rows[n][lane] as i32 as u64 & kept[n])) as u32;
                }
                registers.write_row(result.row, mask, &results);
            }));
        }
        Some(Box::new(move |registers, mask| {
            let values: [_; N] = from_fn(|n| registers.read(sources[n], types[n]));
            registers.write(result, mask, &from_fn(|lane| function(from_fn(|n| values[n][lane]))));
        }))
    }
}
