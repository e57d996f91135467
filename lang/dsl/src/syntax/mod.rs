//! From text to syntax trees. logos finds the tokens and the items; pest parses one item at a time.

pub mod ast;
mod expression;
mod format;
mod item;
mod layout;
mod lexer;
mod message;
mod outline;
mod parser;

pub(crate) use format::format;
pub(crate) use item::parse_item;
pub use lexer::{RESERVED, Token, is_identifier, tokens};
pub(crate) use message::{Piece, pieces};
pub use outline::ItemKind;
pub(crate) use outline::{Entry, outline};
