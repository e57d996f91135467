//! Instructions that a whole warp does together: shuffles, and products on tensor cores.

use std::array::from_fn;

use half::f16;

use crate::decode::{Compute, Form};
use crate::registers::{Registers, Row, Slot};

pub fn shuffle(form: &Form) -> Option<Compute> {
    let [result, source, flips, limits, _] = form.plain().filter(|_| form.modifiers == ["sync", "bfly"])?;
    Some(Box::new(move |registers, mask| {
        let [values, flips, limits] = [source, flips, limits].map(|slot| &registers.0[slot.row]);
        let exchanged = from_fn(|lane| {
            let (own, segment) = (lane as u32, limits[lane] >> 8 & 31);
            let (other, last) = (own ^ flips[lane] & 31, own & segment | limits[lane] & 31 & !segment);
            values[if other <= last { other } else { own } as usize]
        });
        registers.write_row(result.row, mask, &exchanged);
    }))
}

/// `mma.sync` of 16 rows and 8 columns. Lanes come in fours: the group picks a row of A and the sums, or a column of
/// B, and the place in the group picks the words of depth, or two columns of the sums.
pub fn multiply(form: &Form) -> Option<Compute> {
    let halves = match form.modifiers[..] {
        ["sync", "aligned", "m16n8k8", "row", "col", "tf32", "tf32"] => false,
        ["sync", "aligned", "m16n8k16", "row", "col"] if form.types.iter().map(|ty| ty.bits).eq([32, 16, 16, 32]) => {
            true
        }
        _ => return None,
    };
    let [results, a, b, sums] = &form.operands[..] else { return None };
    let [results, a, sums]: [[Slot; 4]; 3] =
        [results[..].try_into().ok()?, a[..].try_into().ok()?, sums[..].try_into().ok()?];
    let b: [Slot; 2] = b[..].try_into().ok()?;
    let numbers = move |word: u32| match halves {
        true => [word as u16, (word >> 16) as u16].map(|bits| f16::from_bits(bits).to_f32()),
        false => [f32::from_bits(word & !0x1fff), 0.0],
    };
    Some(Box::new(move |registers: &mut Registers, mask| {
        let word = |slot: Slot, group: usize, word: usize| numbers(registers.0[slot.row][4 * group + word % 4]);
        let left: [[_; 8]; 16] = from_fn(|row| from_fn(|at| word(a[row / 8 + at / 4 * 2], row % 8, at)));
        let right: [[_; 8]; 8] = from_fn(|column| from_fn(|at| word(b[at / 4], column, at)));
        let totals: [Row; 4] = from_fn(|part| {
            from_fn(|lane| {
                let (row, column) = (lane / 4 + part / 2 * 8, lane % 4 * 2 + part % 2);
                let products = left[row].as_flattened().iter().zip(right[column].as_flattened()).map(|(a, b)| a * b);
                (f32::from_bits(registers.0[sums[part].row][lane]) + products.sum::<f32>()).to_bits()
            })
        });
        results.iter().zip(&totals).for_each(|(result, total)| registers.write_row(result.row, mask, total));
    }))
}
