//! The salsa database: the standard library, the user's files, and the syntax of their items.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use rulec_ir::Name;
use rustc_hash::FxHashMap;
use salsa::Setter;

use crate::ast::{Item, Span};
use crate::diagnostic::{Diagnostic, Problem};
use crate::syntax::{self, Entry, ItemKind};

#[salsa::db]
pub trait Db: salsa::Database {
    fn library(&self) -> &Library;
}

/// A `.rules` or `.graph` file.
#[salsa::input(debug)]
pub struct File {
    pub(crate) path: Arc<str>,
    pub(crate) text: Arc<str>,
    #[returns(copy)]
    pub(crate) standard: bool,
    /// For each `use "path"`, the file, or why it cannot be read.
    pub(crate) imports: Vec<(Name, Result<File, String>)>,
}

#[salsa::input(debug)]
pub(crate) struct Project {
    pub standard: Vec<File>,
    pub user: Vec<File>,
}

/// Names an item in a way that edits to other items leave alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ItemKey {
    pub file: File,
    pub kind: ItemKind,
    pub name: Name,
    /// How many earlier items of the file have this kind and name.
    pub(crate) ordinal: u32,
}

#[salsa::interned(debug)]
pub(crate) struct ItemId<'db> {
    #[returns(copy)]
    pub key: ItemKey,
}

/// Every op, rule and pass in scope, parsed and checked on first use. Clones share their results.
#[salsa::db]
#[derive(Clone)]
pub struct Library {
    storage: salsa::Storage<Library>,
    project: Option<Project>,
    bytes_kept: Arc<AtomicUsize>,
}

#[salsa::db]
impl salsa::Database for Library {}

#[salsa::db]
impl Db for Library {
    fn library(&self) -> &Library {
        self
    }
}

impl Library {
    /// `standard` is the name and text of each file of the standard library.
    pub fn new(standard: &[(&str, &str)]) -> Library {
        Library::with_storage(standard, salsa::Storage::default())
    }

    /// A library that reports each query that it really runs, for tests of incrementality.
    pub fn observed(standard: &[(&str, &str)], report: impl Fn(String) + Send + Sync + 'static) -> Library {
        let listener = move |event: salsa::Event| {
            if let salsa::EventKind::WillExecute { database_key } = event.kind {
                report(format!("{database_key:?}"));
            }
        };
        Library::with_storage(standard, salsa::Storage::new(Some(Box::new(listener))))
    }

    fn with_storage(standard: &[(&str, &str)], storage: salsa::Storage<Library>) -> Library {
        let mut library = Library { storage, project: None, bytes_kept: Arc::default() };
        let file = |&(path, text): &(&str, &str)| {
            File::builder(path.into(), cleaned(text), true, vec![]).durability(salsa::Durability::HIGH).new(&library)
        };
        let standard = standard.iter().map(file).collect();
        library.project = Some(Project::new(&library, standard, vec![]));
        library
    }

    /// About how much memory its instances take. It keeps every one that it is asked for, so work that makes very many
    /// goes on in a [blank](Library::blank) one.
    pub fn bytes_kept(&self) -> usize {
        self.bytes_kept.load(Relaxed)
    }

    pub(crate) fn count_kept(&self, bytes: usize) {
        self.bytes_kept.fetch_add(bytes, Relaxed);
    }

    /// A library of the same files, in the same order, that has computed nothing yet.
    pub fn blank(&self) -> Library {
        self.blank_with_files().0
    }

    /// A [blank](Library::blank) library, and the key that `key`'s item has there.
    pub fn blank_copy(&self, key: ItemKey) -> (Library, ItemKey) {
        let (copy, files) = self.blank_with_files();
        (copy, ItemKey { file: files[&key.file], ..key })
    }

    fn blank_with_files(&self) -> (Library, FxHashMap<File, File>) {
        let standard: Vec<_> = self.standard_files().iter().map(|&file| (self.path(file), self.text(file))).collect();
        let mut copy = Library::new(&standard);
        self.user_files().iter().for_each(|&file| _ = copy.set_file(self.path(file), self.text(file)));
        let all = |library: &Library| [library.standard_files(), library.user_files()].concat();
        let files: FxHashMap<File, File> = all(self).into_iter().zip(all(&copy)).collect();
        for file in self.user_files() {
            let moved = |(name, used): &(Name, Result<File, String>)| {
                Some((*name, used.clone().map(|used| files.get(&used).copied()).transpose()?))
            };
            copy.set_imports(files[file], file.imports(self).iter().filter_map(moved).collect());
        }
        (copy, files)
    }

    pub(crate) fn project(&self) -> Project {
        self.project.expect("set on construction")
    }

    /// Adds a user's file, or replaces the text of the one with that path. Waits for every clone to be dropped.
    pub fn set_file(&mut self, path: &str, text: &str) -> File {
        let mut files = self.user_files().to_vec();
        if let Some(&file) = files.iter().find(|file| &**file.path(self) == path) {
            self.set_text(file, text);
            return file;
        }
        let file = File::new(self, path.into(), cleaned(text), false, vec![]);
        files.push(file);
        self.project().set_user(self).to(files);
        file
    }

    /// Replaces the text of any file, a standard one too.
    pub fn set_text(&mut self, file: File, text: &str) {
        let text = cleaned(text);
        if *file.text(self) != text {
            file.set_text(self).to(text);
        }
    }

    /// Takes the other user's files out of scope.
    pub fn retain_files(&mut self, keep: impl Fn(File) -> bool) {
        let files: Vec<File> = self.user_files().iter().copied().filter(|&file| keep(file)).collect();
        if files != self.user_files() {
            self.project().set_user(self).to(files);
        }
    }

    /// The paths in its `use "path"` items, which the caller reads and hands to [`Library::set_imports`].
    pub fn import_paths(&self, file: File) -> Vec<Name> {
        let uses = self.items(file).filter(|key| key.kind == ItemKind::Use);
        uses.filter_map(|key| key.name.strip_prefix('"')?.strip_suffix('"').map(Name::from)).collect()
    }

    pub fn set_imports(&mut self, file: File, imports: Vec<(Name, Result<File, String>)>) {
        if *file.imports(self) != imports {
            file.set_imports(self).to(imports);
        }
    }

    pub fn user_files(&self) -> &[File] {
        self.project().user(self)
    }

    pub fn standard_files(&self) -> &[File] {
        self.project().standard(self)
    }

    pub fn path(&self, file: File) -> &str {
        file.path(self)
    }

    pub fn text(&self, file: File) -> &str {
        file.text(self)
    }

    /// The file's text in the standard form, or its syntax errors.
    pub fn formatted(&self, file: File) -> Result<String, Vec<Diagnostic>> {
        let located = |problems: Vec<Problem>| problems.iter().map(|problem| self.place(file, 0, problem)).collect();
        syntax::format(self.text(file)).map_err(located)
    }

    pub fn is_standard(&self, file: File) -> bool {
        file.standard(self)
    }

    /// The file's items, in order.
    pub fn items(&self, file: File) -> impl Iterator<Item = ItemKey> + '_ {
        item_keys(self, file).iter().copied()
    }

    pub fn parse(&self, key: ItemKey) -> Result<&Item, &Problem> {
        parse(self, ItemId::new(self, key)).as_ref()
    }

    /// Where the item lies in its file.
    pub fn range(&self, key: ItemKey) -> Range<usize> {
        outline(self, key.file).get(&key).map_or(0..0, |entry| entry.span.clone())
    }

    pub fn item_text(&self, key: ItemKey) -> &str {
        item_text(self, ItemId::new(self, key))
    }

    /// The source text of a part of an item.
    pub fn source(&self, key: ItemKey, span: Span) -> &str {
        self.item_text(key).get(span.start..span.end).unwrap_or_default()
    }

    /// Gives a problem its place in the file.
    pub fn locate(&self, key: ItemKey, problem: &Problem) -> Diagnostic {
        self.place(key.file, self.range(key).start, problem)
    }

    fn place(&self, file: File, start: usize, problem: &Problem) -> Diagnostic {
        let text = file.text(self);
        Diagnostic {
            code: problem.code,
            message: problem.message.clone(),
            label: problem.label.clone(),
            path: file.path(self).clone(),
            text: text.clone(),
            span: text.floor_char_boundary(start + problem.span.start)
                ..text.ceil_char_boundary(start + problem.span.end),
        }
    }
}

/// Drops a byte order mark. A lone carriage return ends a line, as it does in editors, or a comment would never end.
fn cleaned(text: &str) -> Arc<str> {
    let mut pieces = text.strip_prefix('\u{feff}').unwrap_or(text).split('\r');
    let mut cleaned = pieces.next().unwrap_or_default().to_string();
    pieces.for_each(|piece| cleaned.extend([if piece.starts_with('\n') { "\r" } else { "\n" }, piece]));
    cleaned.into()
}

#[salsa::tracked]
fn outline(db: &dyn Db, file: File) -> IndexMap<ItemKey, Entry> {
    let mut seen: FxHashMap<(ItemKind, Name), u32> = FxHashMap::default();
    let keyed = |entry: Entry| {
        let count = seen.entry((entry.kind, entry.name)).or_default();
        *count += 1;
        (ItemKey { file, kind: entry.kind, name: entry.name, ordinal: *count - 1 }, entry)
    };
    syntax::outline(file.text(db)).into_iter().map(keyed).collect()
}

/// The outline without its offsets, which most edits leave equal.
#[salsa::tracked]
fn item_keys(db: &dyn Db, file: File) -> Vec<ItemKey> {
    outline(db, file).keys().copied().collect()
}

#[salsa::tracked]
fn item_text<'db>(db: &'db dyn Db, item: ItemId<'db>) -> String {
    let key = item.key(db);
    outline(db, key.file).get(&key).map(|entry| key.file.text(db)[entry.span.clone()].to_string()).unwrap_or_default()
}

#[salsa::tracked]
fn parse<'db>(db: &'db dyn Db, item: ItemId<'db>) -> Result<Item, Problem> {
    syntax::parse_item(item_text(db, item))
}
