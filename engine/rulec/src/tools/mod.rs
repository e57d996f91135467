//! What the commands do, for any front end. The texts are for people, and this module may change between releases.
//!
//! ```
//! use rulec::{Format, Model, Options, tools};
//!
//! let rules = ["examples/demo.rules".into()];
//! assert!(tools::check(&rules, false)?.findings.is_empty());
//! assert!(tools::test(&rules, false, false, &mut |_| Ok(()))?);
//! assert!(tools::format(&rules, true, &mut |_| Ok(()))?);
//! assert_eq!(tools::Verification::new(&rules, false, &[], 0, tools::Bounds::default())?.count(), 2);
//! tools::Watcher::new(&rules)?.poll(&mut |found| found.map(drop))?;
//! assert!(tools::reference(Some("find_gelu"), &rules)?.contains("Gelu(x)"));
//!
//! let model = Model::load("examples/block.graph", &Options { rules: rules.into(), ..Options::default() })?;
//! let question = tools::Question { rule: "find_gelu", ..Default::default() };
//! assert!(tools::explain(&model, &question)?.starts_with("`find_gelu` fired once"));
//! assert!(tools::validate(&model, Format::Onnx, &[], None)?.starts_with("validated"));
//! assert!(tools::around(&model, "Erf_1", 2)?.contains("Erf(Div("));
//!
//! let session = model.session(&Default::default())?;
//! let outputs = tools::data_sets(&session, &[], &[], 0)?[0].run(&session, None)?;
//! # let folder = tempfile::tempdir()?;
//! tools::write_outputs(&session, folder.path(), &outputs)?;
//! let (path, page, ptx) = ("examples/block.graph".as_ref(), folder.path().join("g.html"), folder.path().join("g.ptx"));
//! assert!(tools::summary(&model, path, None)?.0.contains("FLOPs"));
//! tools::draw(path, &Options::default(), None, &page)?;
//! tools::Build::new(path, &Options::default(), tools::Product::Ptx(None), &ptx)?.write(|_| {})?;
//! assert_eq!((tools::devices(&[])?[0].0.as_str(), tools::cache_use(folder.path(), false)?.entries), ("cpu", 0));
//! # Ok::<(), rulec::Error>(())
//! ```

mod around;
mod bless;
mod build;
mod check;
pub(crate) mod data;
mod doc;
mod egraph_page;
mod explain;
mod inspect;
mod loss;
mod lsp;
mod machine;
pub(crate) mod nodes;
mod obstacles;
mod page;
mod shared_library;
mod test;
mod validate;
mod verify;
mod watch;

pub use around::around;
pub use build::{Build, Product};
pub use check::{Checked, Finding, check, format};
pub use data::{DataSet, as_steps, data_sets, read_arrays, write_outputs};
pub use doc::reference;
pub use egraph_page::draw_egraphs;
pub use explain::{Question, explain};
pub use inspect::{draw, summary};
pub use loss::Baseline;
pub use lsp::serve_editor;
pub use machine::{CacheUse, cache_use, check_place, devices, peak, predictor};
pub use rulec_formats::discard_unfinished;
pub use rulec_ir::parallel::STACK_SIZE;
pub use rulec_runtime::cpu::Peak;
pub use rulec_verify::{Bounds, Verdict};
pub use test::{Listener, test};
pub use validate::{expect, validate};
pub use verify::Verification;
pub use watch::Watcher;
