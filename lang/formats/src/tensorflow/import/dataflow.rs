//! Finds the branches and loops that `Switch`, `Merge`, `Enter` and `Exit` nodes spell out.
//!
//! ```text
//! i = 0; while i < n: i += 1              y = -x if p else x
//!
//! start = Enter(0)                        s = Switch(x, p)
//! i     = Merge(start, next)              y = Merge(s:0, Neg(s:1))
//! s     = Switch(i, LoopCond(Less(i, Enter(n))))
//! next  = NextIteration(Add(s:1, 1))
//! out   = Exit(s:0)
//! ```
//!
//! 1. `find_loops` follows each `Enter` to its `Merge`, `Switch` and `Exit`. On the left, that gives one [`State`].
//! 2. `find_guards` gives each node the predicates that it runs under. On the right, `Neg` needs `p` and `s:0` needs
//!    its opposite, so `y` ends a branch on `p` whose input 1 is live if `p` holds.
//! 3. `find_branches` puts the merges that share work into one [`Branch`].

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::attribute;
use super::body::{Body, Port};
use crate::Result;

/// The predicates that decide whether a node runs, each with the value that it must have.
type Guards = BTreeSet<(Port, bool)>;

/// The `Merge` nodes that end one conditional.
pub struct Branch {
    pub predicate: Port,
    /// Each node, and which of its two inputs is live if the predicate holds.
    pub merges: Vec<(usize, usize)>,
    /// The nodes outside that either side reads.
    needs: Vec<usize>,
}

/// One frame.
#[derive(Default)]
pub struct Loop {
    pub condition: Option<Port>,
    pub states: Vec<State>,
    enters: Vec<usize>,
}

pub struct State {
    pub enter: Port,
    pub merge: usize,
    pub switches: Vec<usize>,
    pub next: Port,
    pub exits: Vec<usize>,
}

#[derive(Default)]
pub struct Dataflow {
    branches: Vec<Branch>,
    loops: Vec<Loop>,
    /// For each `Merge` that ends a branch.
    branch_of: FxHashMap<usize, usize>,
    /// For each `Exit`.
    loop_of: FxHashMap<usize, usize>,
    /// For each `Merge` of a loop, its `Enter`; for each `Switch` of one, its `Merge`.
    loop_nodes: FxHashMap<usize, usize>,
    /// Both are empty if there is no such control flow.
    guards: Vec<Guards>,
    depths: Vec<usize>,
    /// What is wrong with the nodes that fit no branch or loop. It matters only if they are needed.
    faults: FxHashMap<usize, &'static str>,
}

impl Dataflow {
    pub fn of(body: &Body) -> Result<Dataflow> {
        let mut flow = Dataflow::default();
        if body.steps.iter().any(|step| matches!(step.kind(), "Switch" | "Merge" | "Enter" | "Exit")) {
            flow.find_loops(body);
            let merges = flow.find_guards(body)?;
            flow.find_branches(body, &merges);
        }
        Ok(flow)
    }

    pub fn branch(&self, merge: usize) -> Option<&Branch> {
        Some(&self.branches[*self.branch_of.get(&merge)?])
    }

    pub fn frame(&self, exit: usize) -> Option<&Loop> {
        Some(&self.loops[*self.loop_of.get(&exit)?])
    }

    pub fn fault(&self, node: usize) -> &'static str {
        self.faults.get(&node).copied().unwrap_or("it is not part of a well-formed loop")
    }

    /// Whether it has a value only on one side of a branch, or only inside a loop.
    pub fn is_enclosed(&self, body: &Body, port: Port) -> bool {
        !self.guards.is_empty() && (self.depths[port.node] > 0 || !self.guards_at(body, port).is_empty())
    }

    /// What must run before the whole branch or loop that `node` ends, if it ends one.
    pub fn needs(&self, node: usize) -> Option<&[usize]> {
        self.branch(node).map(|branch| &branch.needs[..]).or_else(|| Some(&self.frame(node)?.enters[..]))
    }

    /// A node's sources with no edge back, and with a loop as one node.
    fn sources(&self, body: &Body, node: usize) -> Vec<usize> {
        match (self.frame(node), self.loop_nodes.get(&node)) {
            (Some(frame), _) => frame.enters.clone(),
            (_, Some(&source)) => vec![source],
            _ => body.steps[node].sources().collect(),
        }
    }

    fn find_loops(&mut self, body: &Body) {
        let kind = |node: usize| body.steps[node].kind();
        let mut readers: FxHashMap<Port, Vec<usize>> = FxHashMap::default();
        let mut frames: IndexMap<String, Loop> = IndexMap::new();
        for (node, step) in body.steps.iter().enumerate() {
            step.inputs.iter().for_each(|&port| readers.entry(port).or_default().push(node));
            if step.kind() == "Enter" {
                frames.entry(attribute::string(step.def, "frame_name")).or_default().enters.push(node);
            }
        }
        let reading = |node: usize, wanted: &'static str| {
            readers.get(&Port::first(node)).into_iter().flatten().copied().filter(move |&user| kind(user) == wanted)
        };
        for mut frame in frames.into_values() {
            let entered = frame.enters.iter().flat_map(|&enter| reading(enter, "Merge").map(move |at| (enter, at)));
            for (enter, merge) in entered.collect_vec() {
                let inputs = &body.steps[merge].inputs;
                let next = inputs.iter().find(|port| inputs.len() == 2 && kind(port.node) == "NextIteration");
                let Some(&next) = next else { continue };
                let condition = |switch: usize| {
                    body.steps[switch].inputs.get(1).copied().filter(|port| kind(port.node) == "LoopCond")
                };
                let switches = reading(merge, "Switch").filter(|&switch| condition(switch).is_some()).collect_vec();
                frame.condition = frame.condition.or(switches.first().and_then(|&switch| condition(switch)));
                let exits = switches.iter().flat_map(|&switch| reading(switch, "Exit")).collect_vec();
                self.loop_of.extend(exits.iter().map(|&exit| (exit, self.loops.len())));
                self.loop_nodes.extend(switches.iter().map(|&switch| (switch, merge)).chain([(merge, enter)]));
                frame.states.push(State { enter: Port::first(enter), merge, switches, next, exits });
            }
            self.loops.push(frame);
        }
    }

    fn guards_at(&self, body: &Body, port: Port) -> Guards {
        let (step, mut guards) = (&body.steps[port.node], self.guards[port.node].clone());
        if let ("Switch", [_, predicate], false) =
            (step.kind(), &step.inputs[..], self.loop_nodes.contains_key(&port.node))
        {
            guards.insert((body.behind_identities(*predicate), port.index == 1));
        }
        guards
    }

    /// Gives each `Merge` of a branch, with its predicate and the position of the input that is live if that holds.
    fn find_guards(&mut self, body: &Body) -> Result<Vec<(usize, Port, usize)>> {
        let (count, mut merges) = (body.steps.len(), vec![]);
        (self.guards, self.depths) = (vec![Guards::new(); count], vec![0; count]);
        for node in body.ordered(0..count, |node| self.sources(body, node))? {
            let (step, sources) = (&body.steps[node], self.sources(body, node));
            let depth = sources.iter().map(|&source| self.depths[source]).max().unwrap_or(0);
            self.depths[node] = match step.kind() {
                "Enter" => depth + 1,
                "Exit" => depth.saturating_sub(1),
                _ => depth,
            };
            let mut guards: Guards = sources.iter().flat_map(|&source| &self.guards[source]).copied().collect();
            if !self.loop_nodes.contains_key(&node) && self.frame(node).is_none() {
                let sides = step.inputs.iter().map(|&port| self.guards_at(body, port)).collect_vec();
                guards.extend(sides.iter().flatten());
                match (step.kind(), opposed(&sides)) {
                    ("Merge", Some((predicate, live))) => {
                        guards.retain(|(other, _)| *other != predicate);
                        merges.push((node, predicate, live));
                    }
                    ("Merge", None) => _ = self.faults.insert(node, "its inputs are not the two sides of one `Switch`"),
                    _ => {}
                }
            }
            self.guards[node] = guards;
        }
        Ok(merges)
    }

    /// Merges that share any work make one branch, so that an effect runs once. The others stay apart, because one
    /// predicate may steer many conditionals, each reading the one before.
    fn find_branches(&mut self, body: &Body, merges: &[(usize, Port, usize)]) {
        let mut leaders: Vec<usize> = (0..merges.len()).collect();
        let leader = |leaders: &[usize], mut at: usize| {
            while leaders[at] != at {
                at = leaders[at];
            }
            at
        };
        let (mut owners, mut needs) = (FxHashMap::default(), vec![vec![]; merges.len()]);
        for (at, &(merge, predicate, _)) in merges.iter().enumerate() {
            let (mut pending, mut seen) = (self.sources(body, merge), FxHashSet::default());
            needs[at].push(predicate.node);
            while let Some(node) = pending.pop() {
                if !seen.insert(node) {
                    continue;
                }
                if self.guards[node].iter().all(|(other, _)| *other != predicate) {
                    needs[at].push(node);
                    continue;
                }
                let is_work = !matches!(body.steps[node].kind(), "Const" | "Identity");
                match is_work.then(|| *owners.entry((node, predicate)).or_insert(at)) {
                    Some(owner) if owner != at => {
                        let (ours, theirs) = (leader(&leaders, at), leader(&leaders, owner));
                        leaders[ours.max(theirs)] = ours.min(theirs);
                    }
                    _ => pending.extend(self.sources(body, node)),
                }
            }
        }
        let mut branches: IndexMap<usize, Branch> = IndexMap::new();
        for (at, (&(merge, predicate, live), needs)) in merges.iter().zip(needs).enumerate() {
            let entry = branches.entry(leader(&leaders, at));
            self.branch_of.insert(merge, entry.index());
            let branch = entry.or_insert(Branch { predicate, merges: vec![], needs: vec![] });
            branch.merges.push((merge, live));
            branch.needs.extend(needs);
        }
        self.branches = branches.into_values().collect();
    }
}

/// A predicate that tells two inputs apart, and the one of them that needs it to hold.
fn opposed(sides: &[Guards]) -> Option<(Port, usize)> {
    let [first, second] = sides else { return None };
    let (predicate, holds) = first.iter().find(|(predicate, holds)| second.contains(&(*predicate, !holds)))?;
    Some((*predicate, usize::from(!holds)))
}
