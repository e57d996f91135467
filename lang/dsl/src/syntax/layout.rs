//! What an item's parse says about the white space around its tokens.

use rustc_hash::{FxHashMap, FxHashSet};

use super::parser::{Node, Rule};

/// Places are offsets in the file.
#[derive(Default)]
pub(super) struct Layout {
    /// Tokens that touch the one before.
    pub joins_previous: FxHashSet<usize>,
    /// Tokens that touch the one after.
    pub joins_next: FxHashSet<usize>,
    /// Where each item starts.
    pub items: FxHashSet<usize>,
    /// Where a statement or an entry of a list starts. A line that starts elsewhere continues one.
    pub entries: FxHashSet<usize>,
    /// The result of a block that has statements, which a wider gap sets apart from them.
    pub results: FxHashSet<usize>,
    /// For a block's `{`, the start of what it is the body of.
    pub owners: FxHashMap<usize, usize>,
    /// For an `else`, its first `if`.
    pub conditionals: FxHashMap<usize, usize>,
    /// Every node with its number of children. Texts with the same tokens and the same shape mean the same.
    pub shape: Vec<(Rule, usize)>,
}

impl Layout {
    /// Adds a node of the item that starts at `base`.
    pub fn add(&mut self, node: Node, base: usize) {
        use Rule::*;
        let at = |node: &Node| base + node.as_span().start();
        let (rule, start, end) = (node.as_rule(), at(&node), base + node.as_span().end());
        let children: Vec<Node> = node.clone().into_inner().collect();
        self.shape.push((rule, children.len()));
        match rule {
            comparison if node.as_str().starts_with("not") => {}
            comparison | both_ways | fallback | join | path | field => self.joins_previous.extend(start + 1..end),
            spread => self.joins_previous.extend([start, start + 1]),
            arguments | subscript | optional => _ = self.joins_previous.insert(start),
            negate | approximate | container | type_value | upto => _ = self.joins_next.insert(start),
            _ => {}
        }
        let mut keyword = start;
        for (position, child) in children.iter().enumerate() {
            let place = at(child);
            match (rule, child.as_rule()) {
                (ty, shape) if position > 0 => _ = self.joins_previous.insert(place),
                (argument, spread) => _ = self.joins_next.insert(place + 1),
                (graph, k_graph | name) if children[position + 1].as_rule() == params => {
                    self.joins_next.insert(place);
                }
                (fn_item | pattern_item, name) => _ = self.joins_next.insert(place),
                (op_item, path) => self.joins_next.extend(child.clone().into_inner().last().as_ref().map(at)),
                (conditional, k_else) => {
                    keyword = place;
                    self.conditionals.insert(place, start);
                }
                (op_item | fn_item | graph | fold | conditional, block) => {
                    self.owners.insert(place, keyword);
                    self.entries.insert(place);
                }
                (expr, block) => _ = self.owners.insert(place, place),
                (block, outputs) if position > 0 => _ = self.results.insert(place),
                _ => {}
            }
            let is_entry = match rule {
                params | arguments | shape | list | names | roots | block | output_names | subscript => true,
                alternatives => true,
                outputs => position > 0,
                rule_item => matches!(child.as_rule(), let_line | guard),
                test_item => child.as_rule() == graph,
                _ => false,
            };
            self.entries.extend(is_entry.then_some(place));
            self.add(child.clone(), base);
        }
    }
}
