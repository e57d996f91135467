//! The `z3` program, behind a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rulec_ir::{OpError, refuse};

/// The work that one query may take, in Z3's own units, which do not depend on the machine or its load.
const RESOURCE_LIMIT: u32 = 2_000_000;

/// A few of Z3's loops do not count their work. This ends them by processor time, which does not depend on the load,
/// and is far beyond what the queries of one process take within the resource limit.
const SCRIPT: &str = "ulimit -c 0; ulimit -t 300; exec z3 -in -smt2 -memory:2048";

const QUERIES_PER_PROCESS: usize = 16;

const END: &str = "end of reply";

pub struct Z3 {
    child: Child,
    lines: Receiver<String>,
    queries: usize,
}

impl Z3 {
    pub fn start() -> Option<Z3> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().ok()?;
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take()?), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut z3 = Z3 { child, lines, queries: 0 };
        z3.exchange("").map(|_| z3)
    }

    fn exchange(&mut self, commands: &str) -> Option<String> {
        self.child.stdin.as_mut()?.write_all(format!("{commands}(echo \"{END}\")\n").as_bytes()).ok()?;
        let mut reply = String::new();
        loop {
            match self.lines.recv().ok()? {
                line if line.trim_matches('"') == END => return Some(reply),
                line => reply += &line,
            }
        }
    }

    fn ask(&mut self, commands: &str) -> Result<String, OpError> {
        if let Some(reply) = self.exchange(commands) {
            return Ok(reply);
        }
        if let Some(fresh) = Z3::start() {
            *self = fresh;
        }
        refuse!(OpError::Internal, "Z3 stopped answering")
    }

    /// `None` if the script is unsatisfiable; else the values of `v0`, `v1` and so on.
    pub fn solve(&mut self, script: &str, variables: usize) -> Result<Option<Vec<String>>, OpError> {
        if self.queries == QUERIES_PER_PROCESS {
            *self = Z3::start().ok_or_else(|| OpError::Internal("Z3 did not start again".into()))?;
        }
        self.queries += 1;
        // With no `push`, Z3 may use its bit-blasting tactics, and earlier queries have no bearing on this one.
        let options = format!("(reset)(set-option :pp.decimal true)(set-option :rlimit {RESOURCE_LIMIT})");
        match self.ask(&format!("{options}\n{script}(check-sat)\n"))?.as_str() {
            "unsat" => Ok(None),
            "sat" => {
                self.ask("(set-option :rlimit 0)")?;
                let values = (0..variables).map(|number| self.ask(&format!("(eval v{number} :completion true)")));
                values.collect::<Result<_, _>>().map(Some)
            }
            reply if reply == "unknown" || reply.contains("resource") || reply.contains("canceled") => {
                refuse!(OpError::Limit, "Z3 found no answer within its resource limit")
            }
            reply => refuse!(OpError::Internal, "Z3 answered {reply}"),
        }
    }
}

impl Drop for Z3 {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
