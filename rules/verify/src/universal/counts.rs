//! Which products of sizes are equal. Each reshape says so of two, and sizes that cannot be 0 cancel.
//!
//! If `[G, M, N]` is reshaped to the rule's result `[Y.., M, N]`, and that has an element, then `G` is the product of
//! `Y`. So a tensor that was reshaped to `[G, M, K]` can also be reshaped to `[Y.., M, K]`.

use super::term::{Head, Id, Terms};

/// How many forms of a product are looked at.
const MAX_FORMS: usize = 64;

/// Sizes and stretches of them, in order of their ids.
type Factors = Vec<Id>;

/// `whole` without `part`, if it has all of that.
fn divided(whole: &[Id], part: &[Id]) -> Option<Factors> {
    let mut rest = whole.to_vec();
    for factor in part {
        rest.remove(rest.iter().position(|own| own == factor)?);
    }
    Some(rest)
}

impl Terms {
    fn factors(&mut self, entries: &[Id]) -> Factors {
        let (list, mut factors) = (self.list(entries), vec![]);
        for entry in self.entries(list) {
            match self.parts(Head::Product, entry) {
                Some([inner]) => factors.extend(self.entries(inner)),
                None if self.is_ones(entry) => {}
                None => factors.push(entry),
            }
        }
        factors.sort_unstable();
        factors
    }

    fn factors_of(&mut self, shape: Id) -> Factors {
        let entries = self.entries(shape);
        self.factors(&entries)
    }

    /// The pairs of equal products, each also without the factors that it has on both sides and that are not 0.
    fn equal_products(&mut self) -> Vec<[Factors; 2]> {
        let shapes = self.reshapes.clone();
        let mut pairs: Vec<[Factors; 2]> =
            shapes.into_iter().map(|pair| pair.map(|shape| self.factors_of(shape))).collect();
        let mut positive = self.filled.map(|shape| self.factors_of(shape)).unwrap_or_default();
        // The left side's reshapes come before those that read them, so this goes back from the result.
        for [a, b] in pairs.iter().rev() {
            if [a, b].iter().any(|side| side.iter().all(|factor| positive.contains(factor))) {
                positive.extend(a.iter().chain(b));
            }
        }
        for [a, b] in &mut pairs {
            for factor in &positive {
                if let Some(both) = divided(a, &[*factor]).zip(divided(b, &[*factor])) {
                    (*a, *b) = both;
                }
            }
        }
        pairs
    }

    /// Whether the sizes among these entries of two lists are known to have the same product.
    pub fn have_same_product(&mut self, a: &[Id], b: &[Id]) -> bool {
        let (start, goal) = (self.factors(a), self.factors(b));
        if start == goal || self.reshapes.is_empty() {
            return start == goal;
        }
        let (pairs, mut forms, mut done) = (self.equal_products(), vec![start], 0);
        while done < forms.len().min(MAX_FORMS) {
            for (from, to) in pairs.iter().flat_map(|[a, b]| [(a, b), (b, a)]) {
                let Some(mut form) = divided(&forms[done], from) else { continue };
                form.extend(to);
                form.sort_unstable();
                if form == goal {
                    return true;
                }
                if !forms.contains(&form) {
                    forms.push(form);
                }
            }
            done += 1;
        }
        false
    }
}
