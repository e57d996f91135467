//! Name resolution: which item a name means in a given file.

use std::sync::Arc;

use indexmap::IndexMap;
use rulec_ir::Name;

use crate::ast::{Item, OpItem};
use crate::library::{Db, File, ItemKey, Library};
use crate::syntax::ItemKind;
use crate::traits::Trait;

/// The domain of an op that is declared without one.
const LOCAL: &str = "local";

/// Kinds of item whose names must differ from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Namespace {
    /// Ops, functions and patterns.
    Callable,
    Rule,
    /// Passes and pipelines.
    Step,
    Graph,
}

impl Namespace {
    pub fn of(kind: ItemKind) -> Option<Namespace> {
        match kind {
            ItemKind::Op | ItemKind::Fn | ItemKind::Pattern => Some(Namespace::Callable),
            ItemKind::Rule => Some(Namespace::Rule),
            ItemKind::Pass | ItemKind::Pipeline => Some(Namespace::Step),
            ItemKind::Graph => Some(Namespace::Graph),
            ItemKind::Use | ItemKind::Extend | ItemKind::Test | ItemKind::Unknown => None,
        }
    }
}

impl ItemKey {
    /// The name that an op has in graphs.
    pub fn op_name(&self) -> Name {
        if self.name.contains('.') { self.name } else { format!("{LOCAL}.{}", self.name).as_str().into() }
    }
}

type Index = IndexMap<(Namespace, Name), ItemKey>;

/// The first item of each name wins.
fn index(library: &Library, files: impl IntoIterator<Item = File>) -> Index {
    let mut index = Index::new();
    for key in files.into_iter().flat_map(|file| library.items(file)) {
        if let Some(namespace) = Namespace::of(key.kind) {
            index.entry((namespace, key.name)).or_insert(key);
        }
        if key.kind == ItemKind::Op {
            index.entry((Namespace::Callable, key.op_name())).or_insert(key);
        }
    }
    index
}

#[salsa::tracked]
fn standard_index(db: &dyn Db) -> Index {
    index(db.library(), db.library().standard_files().iter().copied())
}

/// A later file shadows an earlier one.
#[salsa::tracked]
fn user_index(db: &dyn Db) -> Index {
    index(db.library(), db.library().user_files().iter().rev().copied())
}

/// The file's own items, then those of the files that it imports.
#[salsa::tracked]
fn file_index(db: &dyn Db, file: File) -> Index {
    let imported = file.imports(db).iter().filter_map(|(_, file)| file.as_ref().ok().copied());
    index(db.library(), std::iter::once(file).chain(imported))
}

#[salsa::tracked(returns(copy))]
fn resolve(db: &dyn Db, file: File, namespace: Namespace, name: Name) -> Option<ItemKey> {
    let library = db.library();
    let opened = || {
        let mut dialects =
            library.items(file).filter(|key| key.kind == ItemKind::Use && namespace == Namespace::Callable);
        dialects.find_map(|dialect| library.find(namespace, Name::from_existing(&format!("{}.{name}", dialect.name))?))
    };
    let global = || match name.contains('.') {
        true => library.find(namespace, name),
        false => standard_index(db).get(&(namespace, name)).copied(),
    };
    file_index(db, file).get(&(namespace, name)).copied().or_else(opened).or_else(global)
}

#[salsa::tracked(returns(copy))]
fn find(db: &dyn Db, namespace: Namespace, name: Name) -> Option<ItemKey> {
    user_index(db).get(&(namespace, name)).or_else(|| standard_index(db).get(&(namespace, name))).copied()
}

/// One query in place of two, as every node that is typed asks it.
#[salsa::tracked]
fn declaration(db: &dyn Db, name: Name, _unit: ()) -> Option<(ItemKey, Arc<OpItem>)> {
    let key = find(db, Namespace::Callable, name)?;
    match db.library().parse(key) {
        Ok(Item::Op(op)) => Some((key, op.clone())),
        _ => None,
    }
}

#[salsa::tracked]
fn ops_with(db: &dyn Db, op_trait: Trait, _unit: ()) -> Vec<Name> {
    let library = db.library();
    let ops = library.all(Namespace::Callable).filter(|key| key.kind == ItemKind::Op).map(|key| key.op_name());
    ops.filter(|&op| library.op(op).is_some_and(|(_, op)| op.before.is_none() && op.has_trait(op_trait))).collect()
}

#[salsa::tracked]
fn old_forms(db: &dyn Db, op: Name, _unit: ()) -> Vec<(u32, Name)> {
    let prefix = format!("{op}.before");
    let before = |key: ItemKey| Some((key.name.strip_prefix(&prefix)?.parse().ok()?, key.name));
    let mut forms: Vec<(u32, Name)> = db.library().all(Namespace::Callable).filter_map(before).collect();
    forms.sort();
    forms
}

impl Library {
    /// What `name` means in `file`: its own item, an imported one, an op of an opened dialect, or the library's.
    pub fn resolve(&self, file: File, namespace: Namespace, name: Name) -> Option<ItemKey> {
        resolve(self, file, namespace, name)
    }

    /// What `name` means outside any file. A user's item shadows the library's.
    pub fn find(&self, namespace: Namespace, name: Name) -> Option<ItemKey> {
        find(self, namespace, name)
    }

    /// The declaration of the op with this qualified name, if there is one and it parses.
    pub fn op(&self, name: Name) -> Option<(ItemKey, &Arc<OpItem>)> {
        declaration(self, name, ()).as_ref().map(|(key, op)| (*key, op))
    }

    /// The ops that are declared with this trait, old forms left out.
    pub fn ops_with(&self, op_trait: Trait) -> &[Name] {
        ops_with(self, op_trait, ())
    }

    /// Whether the op is declared with this trait.
    pub fn op_is(&self, name: Name, op_trait: Trait) -> bool {
        self.op(name).is_some_and(|(_, op)| op.has_trait(op_trait))
    }

    /// The op that `name` means in an opset: an old form, or itself.
    pub fn op_in_opset(&self, name: Name, opset: u32) -> Name {
        old_forms(self, name, ()).iter().find(|(before, _)| opset < *before).map_or(name, |(_, form)| *form)
    }

    /// Every item of a namespace, the user's first.
    pub fn all(&self, namespace: Namespace) -> impl Iterator<Item = ItemKey> + '_ {
        let entries = user_index(self).iter().chain(standard_index(self));
        entries.filter(move |((found, name), key)| *found == namespace && *name == key.name).map(|(_, key)| *key)
    }

    /// Every name that resolves in `file`, for suggestions.
    pub fn visible_names(&self, file: File, namespace: Namespace) -> Vec<Name> {
        let short = |key: ItemKey| [key.name, key.name.rsplit('.').next().unwrap_or_default().into()];
        self.all(namespace).flat_map(short).filter(|&name| self.resolve(file, namespace, name).is_some()).collect()
    }
}
