//! Links LLVM. A release build takes its static libraries, so that the result runs where there is no LLVM. Other builds
//! take the shared one, which links faster.
//!
//! llvm-sys would link every part of LLVM, and so need Polly, Z3 and libxml2 too.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const PARTS: [&str; 5] = ["x86", "aarch64", "nvptx", "orcjit", "passes"];

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn names(flags: &str) -> impl Iterator<Item = &str> {
    flags.split_whitespace().filter_map(|flag| flag.strip_prefix("-l"))
}

/// The system's archive of a library, if it has one.
fn archive(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(output(Command::new("cc").arg(format!("-print-file-name=lib{name}.a")))?);
    path.is_absolute().then_some(path)
}

fn llvm_config() -> Option<PathBuf> {
    let folder = env::var_os("LLVM_SYS_221_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin")).unwrap_or_default();
    let fits = |path: &PathBuf| output(Command::new(path).arg("--version")).is_some_and(|text| text.starts_with("22."));
    ["llvm-config-22", "llvm-config"].map(|name| folder.join(name)).into_iter().find(fits)
}

fn main() {
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    if env::var_os("CARGO_FEATURE_LLVM").is_none() {
        return;
    }
    let advice = "LLVM 22 is needed, as `llvm-config-22` on PATH or under LLVM_SYS_221_PREFIX; see `make system-build`";
    let program = llvm_config().expect(advice);
    let config = |flags: &[&str]| output(Command::new(&program).args(flags).args(PARTS));
    let folder = output(Command::new(&program).arg("--libdir")).expect(advice);
    println!("cargo::rustc-link-search=native={folder}");

    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let (shared, archives) = (config(&["--link-shared", "--libs"]), config(&["--link-static", "--libs"]));
    let Some(archives) = archives.filter(|_| is_release || shared.is_none()) else {
        return names(&shared.expect(advice)).for_each(|name| println!("cargo::rustc-link-lib=dylib={name}"));
    };
    names(&archives).for_each(|name| println!("cargo::rustc-link-lib=static:-bundle={name}"));
    let system = config(&["--link-static", "--system-libs"]).unwrap_or_default();
    for name in names(&system).filter(|name| ["z", "zstd"].contains(name)) {
        // Alone in a folder, or the linker would find archives of the C library beside it.
        let own = PathBuf::from(env::var("OUT_DIR").expect("cargo sets it"));
        match archive(name).and_then(|path| std::fs::copy(path, own.join(format!("lib{name}.a"))).ok()) {
            Some(_) => {
                println!("cargo::rustc-link-search={}\ncargo::rustc-link-lib=static:-bundle={name}", own.display())
            }
            None => println!("cargo::rustc-link-lib=dylib={name}"),
        }
    }
    let is_apple = env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    println!("cargo::rustc-link-lib=dylib={}", if is_apple { "c++" } else { "stdc++" });
}
