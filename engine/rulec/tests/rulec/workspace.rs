//! A temporary folder in which to run the binary.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rulec::Tensor;
use rulec_formats::onnx;
use rulec_ir::Type;
use tempfile::TempDir;

/// The compiled device, in a build that has one.
pub const DEVICE: &str = if cfg!(feature = "llvm") { "cpu" } else { "reference" };

/// The root of the checkout.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const BINARY: &str = env!("CARGO_BIN_EXE_rulec");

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

    pub fn try_floats(&self, file: &str) -> Result<Vec<f64>, String> {
        let (_, datum) = onnx::read_datum(self.path(file), &Type::Unknown).map_err(|error| error.to_string())?;
        Ok(datum.as_tensor().unwrap().to_f64s().unwrap())
    }

    pub fn floats(&self, file: &str) -> Vec<f64> {
        self.try_floats(file).unwrap()
    }

    fn program<'a>(&self, name: &str, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.0.path()).args(arguments).env_remove("RULEC_STDLIB");
        command.env("RULEC_CACHE_DIR", self.0.path().join(".cache")).env_remove("RULEC_CACHE_MB");
        command
    }

    pub fn command(&self, line: &str) -> Command {
        self.program(BINARY, line.split(' '))
    }

    /// A line of shell, in which `rulec` is the binary under test.
    pub fn shell(&self, line: &str) -> Command {
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), env::var("PATH").unwrap());
        let mut command = self.program("sh", ["-euc", line]);
        command.envs([("PATH", &*path), ("RULEC", BINARY), ("ROOT", ROOT)]);
        command
    }

    /// What a line of shell prints. It must succeed.
    pub fn output_of(&self, line: &str) -> String {
        let output = self.shell(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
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
