//! A node in the making.

use rulec_dsl::ItemKey;
use rulec_dsl::ast::OpItem;
use rulec_dsl::pattern::OpPattern;
use rulec_ir::{Attrs, Name, Value};

pub struct Call<'a> {
    pub key: ItemKey,
    pub op: &'a OpItem,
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
    pub fn short_name(&self) -> &'static str {
        self.key.name.as_str().strip_prefix("onnx.").unwrap_or_default()
    }

    pub fn is(&self, name: &str) -> bool {
        self.short_name() == name
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.settings.get(name)?.as_int()
    }

    pub fn length(&self, name: &str) -> Option<usize> {
        Some(self.settings.get(name)?.as_list()?.len())
    }
}
