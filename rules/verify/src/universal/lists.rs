//! The laws of lists, whose lengths need not be known.
//!
//! This, `term.rs`, `laws.rs` and `facts.rs` are one recursion.

use itertools::Itertools;

use super::term::{Head, Id, Sort, Terms};

/// A range or a repeat of at most this many items is spelled out.
const MAX_SPELLED: i64 = 64;

impl Terms {
    pub fn list(&mut self, entries: &[Id]) -> Id {
        self.make(Head::List, entries)
    }

    pub fn spread(&mut self, list: Id) -> Id {
        self.make(Head::Spread, &[list])
    }

    /// `list ++ items`.
    pub fn extended(&mut self, list: Id, items: &[Id]) -> Id {
        let entries = [&self.entries(list), items].concat();
        self.list(&entries)
    }

    pub fn len(&mut self, list: Id) -> Id {
        self.make(Head::Len, &[list])
    }

    pub fn at(&mut self, list: Id, position: Id) -> Id {
        self.make(Head::At, &[list, position])
    }

    pub fn is_list(&mut self, id: Id) -> bool {
        let id = self.simplify(id);
        self.sort(id) == Sort::Ints || matches!(self.head(id), Head::List | Head::Many(_) | Head::Repeat)
    }

    /// Its items, with a `Spread` for each stretch whose items are not in view.
    pub fn entries(&mut self, list: Id) -> Vec<Id> {
        let list = self.simplify(list);
        match self.head(list) {
            Head::List => self.arguments(list).to_vec(),
            _ => vec![self.store(Head::Spread, vec![list])],
        }
    }

    pub fn is_item(&self, entry: Id) -> bool {
        self.head(entry) != Head::Spread
    }

    /// Whether an entry is 1, or stands for nothing but ones.
    pub fn is_ones(&self, entry: Id) -> bool {
        match self.head(entry) {
            Head::Spread | Head::Repeat => self.is_ones(self.arguments(entry)[0]),
            head => head == Head::Int(1),
        }
    }

    /// Its items, if all are in view.
    pub fn items(&mut self, list: Id) -> Option<Vec<Id>> {
        Some(self.entries(list)).filter(|entries| entries.iter().all(|&entry| self.is_item(entry)))
    }

    /// The entries up to the last `Spread`, and the items after it.
    pub fn trailing(&mut self, list: Id) -> (Vec<Id>, Vec<Id>) {
        let mut front = self.entries(list);
        let back = front.split_off(front.iter().rposition(|&entry| !self.is_item(entry)).map_or(0, |at| at + 1));
        (front, back)
    }

    pub(super) fn by_law_of_lists(&mut self, head: Head, arguments: &[Id]) -> Option<Id> {
        match (head, arguments) {
            (Head::Unknown { .. }, &[length]) if self.head(length) == Head::Int(0) => Some(self.list(&[])),
            (Head::List, _) => Some(self.flattened(arguments)),
            (Head::Len, &[list]) => self.length(list),
            (Head::At, &[list, position]) => self.item(list, position),
            (Head::Range, &[from, to]) => {
                let count = self.distance(to, from).filter(|&count| count <= MAX_SPELLED)?;
                let items: Vec<Id> = (0..count).map(|step| self.offset(from, step)).collect();
                Some(self.list(&items))
            }
            (Head::Repeat, &[item, count]) => {
                let count = self.as_int(count).filter(|count| (0..=MAX_SPELLED).contains(count))?;
                Some(self.list(&vec![item; count as usize]))
            }
            (Head::Reverse, &[list]) => {
                let items: Vec<Id> = self.items(list)?.into_iter().rev().collect();
                Some(self.list(&items))
            }
            (Head::Sorted, &[list]) if self.head(list) == Head::Range => Some(list),
            (Head::Sorted, &[list]) => {
                let mut items = self.items(list)?;
                let first = *items.first().unwrap_or(&list);
                let distances: Vec<i64> =
                    items.iter().map(|&item| self.distance(item, first)).collect::<Option<_>>()?;
                items = distances.into_iter().zip(items).sorted().map(|(_, item)| item).collect();
                Some(self.list(&items))
            }
            (Head::Inverse, &[list]) => {
                let items = self.items(list)?;
                let place = |axis: i64| {
                    let axes: Vec<i64> = items.iter().map(|&item| self.as_int(item)).collect::<Option<_>>()?;
                    Some(self.int(axes.iter().position(|&own| own == axis)? as i64))
                };
                let places: Vec<Id> = (0..items.len() as i64).map(place).collect::<Option<_>>()?;
                Some(self.list(&places))
            }
            (Head::AllWrapped, &[axes, _]) if self.is_natural(axes) => Some(axes),
            (Head::AllWrapped, &[axes, rank]) => {
                let items = self.items(axes)?;
                let items: Vec<Id> = items.into_iter().map(|axis| self.make(Head::Wrapped, &[axis, rank])).collect();
                Some(self.list(&items))
            }
            (Head::Pick, &[list, positions]) => self.picked(list, positions),
            (Head::Skip, &[list, count])
                if let Some([taken]) = self.parts(Head::Len, count)
                    && let Some([whole, count]) = self.parts(Head::Take, taken)
                    && whole == list =>
            {
                Some(self.make(Head::Skip, &[list, count]))
            }
            (Head::Take | Head::Skip, &[list, count]) => {
                let (entries, at) = (self.entries(list), self.boundary(list, count)?);
                Some(self.list(if head == Head::Take { &entries[..at] } else { &entries[at..] }))
            }
            (Head::Replaced, &[list, position, item]) => {
                let (mut entries, at) = (self.entries(list), self.boundary(list, position)?);
                *entries.get_mut(at).filter(|entry| self.is_item(**entry))? = item;
                Some(self.list(&entries))
            }
            (Head::Broadcast, &[a, b]) => Some(self.broadcast(a, b)),
            _ => None,
        }
    }

    fn flattened(&mut self, entries: &[Id]) -> Id {
        let mut flat = vec![];
        for &entry in entries {
            match *self.arguments(entry) {
                [inner] if !self.is_item(entry) && self.head(inner) == Head::List => flat.extend(self.arguments(inner)),
                _ => flat.push(entry),
            }
        }
        match flat[..] {
            [only] if !self.is_item(only) => self.arguments(only)[0],
            _ => self.store(Head::List, flat),
        }
    }

    fn entry_length(&mut self, entry: Id) -> Id {
        if self.is_item(entry) { self.int(1) } else { self.len(self.arguments(entry)[0]) }
    }

    fn length(&mut self, list: Id) -> Option<Id> {
        let arguments = self.arguments(list).to_vec();
        Some(match (self.head(list), &arguments[..]) {
            (Head::List, entries) => entries.iter().fold(self.int(0), |sum, &entry| {
                let length = self.entry_length(entry);
                self.add(sum, length)
            }),
            (Head::Unknown { .. }, &[length]) | (Head::Repeat, &[_, length]) => length,
            (Head::Many(run), _) => self.atom(Head::Count(run)),
            (Head::Range, &[from, to]) => self.subtract(to, from),
            (Head::Pick, &[_, other]) => self.len(other),
            (
                Head::Inverse | Head::Reverse | Head::Sorted | Head::Replaced | Head::Reduced | Head::AllWrapped,
                &[other, ..],
            ) => self.len(other),
            (Head::Broadcast, &[a, b]) => {
                let [a, b] = [a, b].map(|shape| self.len(shape));
                let difference = self.subtract(a, b);
                match self.bounds(difference) {
                    (0.., _) => a,
                    (_, ..=0) => b,
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    /// How many entries lie before a position, if it falls between two. A negative one counts from the end.
    fn boundary(&mut self, list: Id, position: Id) -> Option<usize> {
        if let Some(back @ ..0) = self.as_int(position) {
            let (front, items) = self.trailing(list);
            return Some(front.len() + items.len().checked_sub(back.unsigned_abs() as usize)?);
        }
        let (entries, mut before) = (self.entries(list), self.int(0));
        for (at, &entry) in entries.iter().enumerate() {
            if self.same(before, position) {
                return Some(at);
            }
            let length = self.entry_length(entry);
            before = self.add(before, length);
        }
        self.same(before, position).then_some(entries.len())
    }

    fn item(&mut self, list: Id, position: Id) -> Option<Id> {
        let (arguments, is_natural) = (self.arguments(list).to_vec(), self.is_natural(position));
        let length = self.len(list);
        let back = match self.as_int(position) {
            Some(back @ ..0) => Some(back),
            _ => self.distance(position, length).filter(|back| is_natural && *back < 0),
        };
        match (self.head(list), &arguments[..]) {
            (Head::List, entries) => {
                if let Some(at) = self.boundary(list, position)
                    && entries.get(at).is_some_and(|&entry| self.is_item(entry))
                {
                    return Some(entries[at]);
                }
                let ((front, items), back) = (self.trailing(list), back?);
                if !items.is_empty() && !front.is_empty() && back.unsigned_abs() as usize > items.len() {
                    let (front, back) = (self.list(&front), self.int(back + items.len() as i64));
                    return Some(self.at(front, back));
                }
            }
            (Head::Repeat, &[item, _]) => return Some(item),
            (Head::Range, &[from, _]) if is_natural => return Some(self.add(from, position)),
            (Head::Replaced, &[_, at, item]) if at == position => return Some(item),
            (Head::Pick, &[inner, positions]) => {
                let position = self.at(positions, position);
                return Some(self.at(inner, position));
            }
            _ => {}
        }
        if let Some([other, axis]) = self.parts(Head::At, position)
            && self.is_natural(axis)
            && self.are_inverses(list, other)
        {
            return Some(axis);
        }
        let back = self.int(back?);
        Some(self.store(Head::At, vec![list, back]))
    }

    /// Whether one is a permutation, and the other undoes it.
    pub fn are_inverses(&mut self, a: Id, b: Id) -> bool {
        [(a, b), (b, a)].into_iter().any(|(order, other)| {
            let inverse = self.make(Head::Inverse, &[order]);
            self.same(inverse, other) && self.is_permutation(order)
        })
    }

    pub fn is_permutation(&mut self, list: Id) -> bool {
        let condition = self.make(Head::Is("permutation"), &[list]);
        self.holds(condition)
    }

    fn picked(&mut self, list: Id, positions: Id) -> Option<Id> {
        if self.head(positions) == Head::List {
            let entries = self.entries(positions);
            let pick = |entry: Id| {
                if self.is_item(entry) {
                    return self.at(list, entry);
                }
                let stretch = self.make(Head::Pick, &[list, self.arguments(entry)[0]]);
                self.spread(stretch)
            };
            let entries: Vec<Id> = entries.into_iter().map(pick).collect();
            return Some(self.list(&entries));
        }
        if let Some([from, to]) = self.parts(Head::Range, positions)
            && self.as_int(from) == Some(0)
        {
            return Some(self.make(Head::Take, &[list, to]));
        }
        if let Some([inner, order]) = self.parts(Head::Pick, list) {
            let positions = self.make(Head::Pick, &[order, positions]);
            return Some(self.make(Head::Pick, &[inner, positions]));
        }
        let length = self.len(positions);
        let zero = self.int(0);
        self.are_inverses(list, positions).then(|| self.make(Head::Range, &[zero, length]))
    }

    /// The broadcast, if `narrow` ends in a stretch of ones and it is clear which sizes of `wide` those face.
    fn beside_ones(&mut self, wide: Id, narrow: Id) -> Option<Id> {
        let mut front = self.entries(narrow);
        let ones = front.pop().filter(|&last| !self.is_item(last) && self.is_ones(last))?;
        let (count, length, sizes) = (self.entry_length(ones), self.len(wide), self.entries(wide));
        if let (Some((&last, others)), []) = (sizes.split_last(), &front[..])
            && self.is_item(last)
        {
            let (one, fewer) = (self.int(1), self.make(Head::Fewer, &[count]));
            let fronts = [self.list(others), self.make(Head::Repeat, &[one, fewer])];
            let front = self.make(Head::Broadcast, &fronts);
            return Some(self.extended(front, &[last]));
        }
        let start = self.subtract(length, count);
        let at = self.is_natural(start).then(|| self.boundary(wide, start))??;
        let fronts = [self.list(&sizes[..at]), self.list(&front)];
        let front = self.make(Head::Broadcast, &fronts);
        Some(self.extended(front, &sizes[at..]))
    }

    fn broadcast(&mut self, a: Id, b: Id) -> Id {
        for (wide, other) in [(a, b), (b, a)] {
            let fits = match (self.head(other), self.arguments(other)) {
                (Head::List, []) => true,
                (Head::Replaced, &[whole, _, size]) => whole == wide && self.head(size) == Head::Int(1),
                (Head::Reduced, &[whole, _]) => whole == wide,
                _ => false,
            };
            if fits || wide == other || self.head(wide) == Head::Broadcast && self.arguments(wide).contains(&other) {
                return wide;
            }
        }
        if let Some(shape) = self.beside_ones(a, b).or_else(|| self.beside_ones(b, a)) {
            return shape;
        }
        let (mut first, mut second) = (self.entries(a), self.entries(b));
        match (first.pop(), second.pop()) {
            (Some(m), Some(n)) if self.is_item(m) && self.is_item(n) => {
                let fronts = [first, second].map(|front| self.list(&front));
                let (front, size) = (self.make(Head::Broadcast, &fronts), self.make(Head::Stretched, &[m, n]));
                self.extended(front, &[size])
            }
            _ => self.store(Head::Broadcast, vec![a.min(b), a.max(b)]),
        }
    }
}
