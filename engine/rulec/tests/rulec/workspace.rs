//! A temporary folder in which to run the binary.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rulec::{Datum, Tensor};
use rulec_formats::onnx;
use rulec_ir::Type;
use tempfile::TempDir;

/// The compiled device, in a build that has one.
pub const DEVICE: &str = if cfg!(feature = "llvm") { "cpu" } else { "reference" };

pub struct Workspace(TempDir);

impl Workspace {
    pub fn with(files: &[(&str, &str)]) -> Workspace {
        let workspace = Workspace(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| workspace.write(name, text));
        workspace
    }

    /// Makes the folders that it lies in.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write_tensor(&self, file: &str, name: &str, tensor: Tensor) {
        onnx::write_datum(self.path(file), name, &tensor.into(), &Type::Unknown).unwrap();
    }

    pub fn floats(&self, file: &str) -> Vec<f64> {
        let (_, Datum::Tensor(tensor)) = onnx::read_datum(self.path(file), &Type::Unknown).unwrap() else {
            panic!("{file} holds no tensor")
        };
        tensor.to_f64s().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rulec"));
        command.current_dir(self.0.path()).args(line.split(' ')).env_remove("RULEC_STDLIB");
        command.env("RULEC_CACHE_DIR", self.0.path().join(".cache")).env_remove("RULEC_CACHE_MB");
        command
    }

    /// Checks the exit status, and gives standard output and standard error.
    #[track_caller]
    pub fn exits(&self, status: i32, line: &str) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "rulec {line}\n{out}{err}");
        (out, err)
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        self.exits(0, line).0
    }

    /// Checks that it exits with 1, and that its message has each of `causes`.
    #[track_caller]
    pub fn refuses(&self, line: &str, causes: &[&str]) {
        assert_mentions(&self.exits(1, line).1, causes);
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
