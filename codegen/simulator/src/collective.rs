//! Instructions that a whole warp does together: shuffles, votes, and products on tensor cores with their loads.

use std::array::from_fn;

use half::{bf16, f16};

use crate::Fault;
use crate::form::{Compute, Form, vectorised};
use crate::memory::{Memory, Space};
use crate::registers::{Mask, Registers, Row, Slot, WARP};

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

pub fn vote(form: &Form) -> Option<Compute> {
    let [result, condition, _] = form.plain().filter(|_| form.modifiers == ["sync", "all"])?;
    Some(Box::new(move |registers, mask| {
        let verdict = registers.holds(condition) == Mask::MAX;
        registers.write_row(result.row, mask, &[verdict.into(); WARP]);
    }))
}

/// `mma.sync` of 16 rows and 8 columns. Lanes come in fours: the group picks a row of A and the sums, or a column of
/// B, and the place in the group picks the words of depth, or two columns of the sums.
pub fn multiply(form: &Form) -> Option<Compute> {
    let [results, a, b, sums] = &form.operands[..] else { return None };
    let slots = (results[..].try_into().ok()?, a.clone(), b.clone(), sums[..].try_into().ok()?);
    let tf32 = |word: u32| [f32::from_bits(word & !0x1fff)];
    let halves = |word: u32| [word as u16, (word >> 16) as u16].map(|bits| f16::from_bits(bits).to_f32());
    let brains = |word: u32| [word as u16, (word >> 16) as u16].map(|bits| bf16::from_bits(bits).to_f32());
    // An f32 holds the sum of 32 products of bytes exactly.
    let unsigned = |word: u32| word.to_le_bytes().map(f32::from);
    let signed = |word: u32| word.to_le_bytes().map(|byte| f32::from(byte as i8));
    let add_float = |sum: u32, product: f32| (f32::from_bits(sum) + product).to_bits();
    let add_integer = |sum: u32, product: f32| sum.wrapping_add_signed(product as i32);
    Some(match (form.opcode.strip_prefix("mma.sync.aligned.m16n8")?, a.len(), b.len()) {
        ("k8.row.col.f32.tf32.tf32.f32", 4, 2) => product(slots, tf32, tf32, add_float),
        ("k16.row.col.f32.f16.f16.f32", 4, 2) | ("k8.row.col.f32.f16.f16.f32", 2, 1) => {
            product(slots, halves, halves, add_float)
        }
        ("k16.row.col.f32.bf16.bf16.f32", 4, 2) => product(slots, brains, brains, add_float),
        ("k32.row.col.s32.u8.s8.s32", 4, 2) => product(slots, unsigned, signed, add_integer),
        _ => return None,
    })
}

/// `left` and `right` give the numbers in a word of each side.
fn product<const N: usize>(
    (results, a, b, sums): ([Slot; 4], Vec<Slot>, Vec<Slot>, [Slot; 4]),
    left: impl Fn(u32) -> [f32; N] + Send + Sync + 'static,
    right: impl Fn(u32) -> [f32; N] + Send + Sync + 'static,
    add: impl Fn(u32, f32) -> u32 + Send + Sync + 'static,
) -> Compute {
    vectorised(
        #[inline(always)]
        move |registers, mask| {
            // Over the upper or lower half of the rows, the group and the column.
            let mut products = [[[0f32; 8]; 8]; 2];
            for (halves, b) in a.chunks(2).zip(&b) {
                let columns = transposed(&registers.0[b.row], &right);
                for (a, products) in halves.iter().zip(&mut products) {
                    for (words, line) in registers.0[a.row].as_chunks::<4>().0.iter().zip(products) {
                        add_line(line, [left(words[0]), left(words[1]), left(words[2]), left(words[3])], &columns);
                    }
                }
            }
            let mut totals = [Row::default(); 4];
            for (part, total) in totals.iter_mut().enumerate() {
                let (sums, products) = (&registers.0[sums[part].row], products[part / 2].as_flattened());
                for (lane, total) in total.iter_mut().enumerate() {
                    *total = add(sums[lane], products[2 * lane + part % 2]);
                }
            }
            results.iter().zip(&totals).for_each(|(result, total)| registers.write_row(result.row, mask, total));
        },
    )
}

/// A register of B, over the place in the group, the number in the word, and the column.
#[inline(always)]
fn transposed<const N: usize>(words: &Row, numbers: impl Fn(u32) -> [f32; N]) -> [[[f32; 8]; N]; 4] {
    let mut columns = [[[0f32; 8]; N]; 4];
    for (lane, &word) in words.iter().enumerate() {
        columns[lane % 4].iter_mut().zip(numbers(word)).for_each(|(step, number)| step[lane / 4] = number);
    }
    columns
}

/// Adds what some steps of depth give to one row of products.
#[inline(always)]
fn add_line<const N: usize>(line: &mut [f32; 8], row: [[f32; N]; 4], columns: &[[[f32; 8]; N]; 4]) {
    let mut sums = *line;
    for (factor, step) in row.as_flattened().iter().zip(columns.as_flattened()) {
        sums.iter_mut().zip(step).for_each(|(sum, column)| *sum += factor * column);
    }
    *line = sums;
}

/// `ldmatrix` of four matrices. Each 8 lanes name the rows of one, which have 8 half words.
pub struct Matrices {
    results: [Slot; 4],
    rows: Slot,
    transposed: bool,
}

impl Matrices {
    pub fn decode(form: &Form) -> Option<Matrices> {
        let transposed = match form.opcode.strip_prefix("ldmatrix.sync.aligned.m8n8.x4.")? {
            "shared.b16" => false,
            "trans.shared.b16" => true,
            _ => return None,
        };
        let ([results, rows], 0) = (&form.operands[..], form.displacement) else { return None };
        Some(Matrices { results: results[..].try_into().ok()?, rows: rows[0], transposed })
    }

    /// `first` is the thread in lane 0.
    pub fn run(&self, registers: &mut Registers, first: usize, memory: &mut Memory) -> Result<(), Fault> {
        let mut rows = [[0u16; 8]; WARP];
        for (lane, row) in rows.iter_mut().enumerate() {
            let place = registers.0[self.rows.row][lane].into();
            let (halves, _) = memory.reach(Space::Shared, place, 16, first + lane)?.as_chunks();
            *row = from_fn(|at| u16::from_le_bytes(halves[at]));
            // Several threads get a part of each row, so it takes two to stand for its readers.
            [lane, lane ^ 1].into_iter().try_for_each(|reader| memory.touch(place, 16, first + reader, false))?;
        }
        for (result, matrix) in self.results.iter().zip(rows.chunks(8)) {
            let half =
                |line: usize, at: usize| u32::from(if self.transposed { matrix[at][line] } else { matrix[line][at] });
            registers.0[result.row] =
                from_fn(|lane| half(lane / 4, lane % 4 * 2) | half(lane / 4, lane % 4 * 2 + 1) << 16);
        }
        Ok(())
    }
}
