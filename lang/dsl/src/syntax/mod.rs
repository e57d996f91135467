//! From text to syntax trees. logos finds the tokens and the items; pest parses one item at a time.

pub mod ast;
mod expression;
mod format;
mod item;
mod layout;
mod lexer;
mod outline;
mod parser;

pub(crate) use format::format;
pub use lexer::{RESERVED, Token, is_identifier, tokens};
pub use outline::ItemKind;
pub(crate) use outline::{Entry, outline};
pub(crate) use parser::parse_item;
