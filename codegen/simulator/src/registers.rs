//! A warp's registers, and the types that instructions read them as.

use std::array::from_fn;

pub const WARP: usize = 32;

/// One bit for each lane.
pub type Mask = u32;
pub type Lanes = [u64; WARP];
pub type Row = [u32; WARP];

pub fn lanes_in(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < WARP).then_some(lane)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Type = Type::unsigned(1);

    pub const fn unsigned(bits: u32) -> Type {
        Type { class: Class::Unsigned, bits }
    }

    pub fn parse(text: &str) -> Option<Type> {
        let class = match text.chars().next()? {
            _ if text == "pred" => return Some(Type::PREDICATE),
            'b' | 'u' => Class::Unsigned,
            's' => Class::Signed,
            'f' => Class::Float,
            _ => return None,
        };
        text[1..].parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits)).map(|bits| Type { class, bits })
    }

    /// The low bits of `value`, extended to 64.
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.class == Class::Signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }
}

/// A register or an immediate. A wide one has its upper halves in the next row.
#[derive(Clone, Copy)]
pub struct Slot {
    pub row: usize,
    pub wide: bool,
}

#[derive(Clone, Default)]
pub struct Registers(pub Vec<Row>);

impl Registers {
    pub fn read(&self, slot: Slot, ty: Type) -> Lanes {
        let low = &self.0[slot.row];
        match (ty.bits, ty.class) {
            (64, _) => {
                let high = &self.0[slot.row + 1];
                from_fn(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
            }
            (bits, Class::Signed) => from_fn(|lane| i64::from((low[lane] << (32 - bits)) as i32 >> (32 - bits)) as u64),
            (bits, _) => from_fn(|lane| u64::from(low[lane] & u32::MAX >> (32 - bits))),
        }
    }

    pub fn write(&mut self, slot: Slot, mask: Mask, values: &Lanes) {
        self.write_row(slot.row, mask, &from_fn(|lane| values[lane] as u32));
        if slot.wide {
            self.write_row(slot.row + 1, mask, &from_fn(|lane| (values[lane] >> 32) as u32));
        }
    }

    #[inline(always)]
    pub fn write_row(&mut self, row: usize, mask: Mask, values: &Row) {
        let row = &mut self.0[row];
        if mask == Mask::MAX {
            *row = *values;
        } else {
            lanes_in(mask).for_each(|lane| row[lane] = values[lane]);
        }
    }

    /// The lanes in which a predicate holds.
    pub fn holds(&self, slot: Slot) -> Mask {
        self.0[slot.row].iter().rev().fold(0, |mask, value| mask << 1 | value & 1)
    }
}
