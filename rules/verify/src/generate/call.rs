//! A node in the making.

use std::rc::Rc;

use rulec_dsl::ItemKey;
use rulec_dsl::ast::{OpItem, Param};
use rulec_dsl::pattern::OpPattern;
use rulec_ir::{Attrs, Name, Value};

use super::family::{Declared, Family};

pub struct Call<'a> {
    pub key: ItemKey,
    pub op: &'a OpItem,
    pub declared: Rc<Declared>,
    pub pattern: &'a OpPattern,
    pub operands: Vec<Option<Value>>,
    /// What each of its regions reads, by the name of the attribute.
    pub captures: Vec<(Name, Value)>,
    /// Attributes, and operands that are taken by value.
    pub settings: Attrs,
    /// Those of them that might have been left out.
    pub given: Vec<Name>,
}

impl Call<'_> {
    pub fn family(&self) -> Family {
        self.declared.family
    }

    pub fn is(&self, family: Family) -> bool {
        self.family() == family
    }

    pub fn is_flag(&self, name: Name) -> bool {
        self.declared.flags.contains(&name)
    }

    pub fn param(&self, name: &str) -> Option<&Param> {
        self.op.valued_params().find(|param| param.name.name == name)
    }

    /// Whether the operand at `position` is the scale or the zero point of some codes.
    pub fn is_quantisation(&self, position: usize) -> bool {
        let is_zero_point = |param: &Param| param.name.name.contains("zero");
        let is_either = |param: &Param| is_zero_point(param) || param.name.name.ends_with("scale");
        self.op.operand_at(position).is_some_and(is_either) && self.op.operands.iter().any(is_zero_point)
    }

    /// The position of the second factor of a product or a convolution.
    pub fn second_factor(&self) -> usize {
        (1..self.op.operands.len()).find(|&position| !self.is_quantisation(position)).unwrap_or(1)
    }

    /// 1 if this flag is set, and else 0.
    pub fn bit(&self, name: &str) -> usize {
        usize::from(self.int(name).unwrap_or(0) != 0)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.settings.get(name)?.as_int()
    }

    pub fn length(&self, name: &str) -> Option<usize> {
        Some(self.settings.get(name)?.as_list()?.len())
    }
}
