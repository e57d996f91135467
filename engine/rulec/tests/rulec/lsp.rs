//! The language server, driven over its standard input and output as an editor would.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions};

struct Editor {
    workspace: Workspace,
    server: Child,
    replies: BufReader<ChildStdout>,
    /// Of `a.rules`, the one open document.
    text: String,
}

impl Editor {
    fn start(files: &[(&str, &str)]) -> Editor {
        let workspace = Workspace::with(files);
        let mut command = workspace.command("lsp");
        command.env("RULEC_CACHE_DIR", workspace.path(".cache")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.stderr(Stdio::null()).spawn().unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap());
        let mut editor = Editor { workspace, server, replies, text: String::new() };
        let reply = editor.request("initialize", json!({"capabilities": {}, "rootUri": editor.uri(".")}));
        assert_eq!(reply["result"]["capabilities"]["positionEncoding"], "utf-16");
        editor.send(json!({"method": "initialized", "params": {}}));
        let document = json!({"uri": editor.uri("a.rules"), "languageId": "rules", "version": 0, "text": ""});
        editor.send(json!({"method": "textDocument/didOpen", "params": {"textDocument": document}}));
        assert_eq!(editor.receive()["params"]["diagnostics"], json!([]));
        editor
    }

    fn uri(&self, name: &str) -> String {
        format!("file://{}", self.workspace.path("").canonicalize().unwrap().join(name).display())
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        let body = message.to_string();
        write!(self.server.stdin.as_ref().unwrap(), "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    fn receive(&mut self) -> Value {
        let header: Vec<String> = (&mut self.replies).lines().take(2).map(Result::unwrap).collect();
        let mut body = vec![0; header[0].strip_prefix("Content-Length: ").unwrap().parse().unwrap()];
        self.replies.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"id": 1, "method": method, "params": params}));
        self.receive()
    }

    /// Gives the diagnostics.
    fn type_in(&mut self, text: &str) -> Value {
        self.text = text.into();
        let document = json!({"uri": self.uri("a.rules"), "version": 1});
        let params = json!({"textDocument": document, "contentChanges": [{"text": text}]});
        self.send(json!({"method": "textDocument/didChange", "params": params}));
        self.receive()["params"]["diagnostics"].take()
    }

    /// Asks with the cursor just after the first `after`.
    fn ask(&mut self, method: &str, after: &str, mut params: Value) -> Value {
        let before = &self.text[..self.text.find(after).unwrap() + after.len()];
        let column = before.rsplit('\n').next().unwrap().encode_utf16().count();
        params["position"] = json!({"line": before.matches('\n').count(), "character": column});
        params["textDocument"] = json!({"uri": self.uri("a.rules")});
        self.request(&format!("textDocument/{method}"), params)
    }

    fn hover(&mut self, after: &str) -> String {
        self.ask("hover", after, json!({}))["result"]["contents"]["value"].as_str().unwrap().into()
    }

    fn completions(&mut self, text: &str) -> Vec<String> {
        self.type_in(text);
        let reply = self.ask("completion", text, json!({}));
        reply["result"].as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap().into()).collect()
    }

    fn stop(mut self) {
        assert_eq!(self.request("shutdown", Value::Null)["result"], Value::Null);
        self.send(json!({"method": "exit"}));
        assert!(self.server.wait().unwrap().success());
    }
}

fn range(line: u32, from: u32, to: u32) -> Value {
    json!({"start": {"line": line, "character": from}, "end": {"line": line, "character": to}})
}

#[test]
fn diagnostics_follow_the_text_and_count_utf16_columns() {
    let mut editor = Editor::start(&[]);
    let found = editor.type_in("use onnx\r\ntest \"é𝛑\" { graph(x: f32[]) { Relux(x) } => x }\r\nfn f(a) = 1");
    assert_eq!([&found[0]["range"], &found[0]["code"]], [&range(1, 31, 36), &json!("E0202")]);
    assert_eq!([&found[1]["range"], &found[1]["severity"]], [&range(2, 5, 6), &json!(2)]);
    assert_eq!(editor.type_in("use onnx"), json!([]));
    assert_eq!(editor.request("textDocument/hover", json!({}))["error"]["code"], -32602);
    assert_eq!(editor.request("textDocument/moniker", json!({}))["error"]["code"], -32601);
    editor.stop();
}

#[test]
fn hover_and_definition_reach_imports_and_the_standard_library() {
    let mut editor = Editor::start(&[("lib.rules", "/// Just one.\nfn one() -> int = 1")]);
    let text = "use onnx use \"lib.rules\"\nrule r { Transpose(x: f16, perm = p) if len(p) == one() => x }";
    assert_eq!(editor.type_in(text), json!([]));
    assert_mentions(&editor.hover("Trans"), &["op onnx.Transpose(", "perm"]);
    assert_eq!(editor.hover("== on"), "```rules\nfn one() -> int\n```\n\nJust one.");
    assert_eq!(editor.hover("=> x"), "`x`: a tensor of f16");
    assert_eq!(editor.hover("len(p"), "`p`: a list of integers");
    assert_mentions(&editor.hover("per"), &["A parameter of `onnx.Transpose`"]);

    assert_eq!(editor.ask("definition", "=> x", json!({}))["result"]["range"], range(1, 19, 20));
    let imported = json!({"uri": editor.uri("lib.rules"), "range": range(1, 3, 6)});
    assert_eq!(editor.ask("definition", "== on", json!({}))["result"], imported);
    let standard = editor.ask("definition", "Trans", json!({}))["result"].take();
    let source = std::fs::read_to_string(&standard["uri"].as_str().unwrap()["file://".len()..]).unwrap();
    let line = source.lines().nth(standard["range"]["start"]["line"].as_u64().unwrap() as usize).unwrap();
    assert!(line.starts_with("op onnx.Transpose("), "{line}");
    editor.stop();
}

#[test]
fn completion_works_in_unfinished_items() {
    let mut editor = Editor::start(&[]);
    for (text, offered, left_out) in [
        ("rule r { Tra", "Transpose", "perm"),
        ("rule r { Gemm(a, b, alpha = 1, ", "beta", "perm"),
        ("rule r { Neg(inner) => ", "inner", "merge_transposes"),
        ("rule r { core.", "neg", "Neg"),
        ("rule r { Neg(x) if x.", "rank", "Neg"),
        ("pass p = rewrite [", "merge_transposes", "Neg"),
    ] {
        let labels = editor.completions(&format!("use onnx\n{text}"));
        assert!(labels.contains(&offered.into()) && !labels.contains(&left_out.into()), "{text}: {labels:?}");
    }
    editor.stop();
}

#[test]
fn rename_follows_scopes_and_closed_files_and_refuses_clashes() {
    let mut editor = Editor::start(&[("user.rules", "use \"a.rules\"\nfn g() = f(n = 1, m = 2)")]);
    editor.type_in("use onnx\nfn f(n, m) { require n > 0, \"{n}\"  [n for n in m] }\nrule r { Neg(x) => x }");
    let mut rename = |after, name| editor.ask("rename", after, json!({"newName": name}));
    let changes = rename("f(n", "count")["result"]["changes"].take();
    for (after, name, why) in [("f(n", "m", "clash"), ("Neg", "Minus", "standard library"), ("f(n", "if", "cannot be")]
    {
        assert_mentions(rename(after, name)["error"]["message"].as_str().unwrap(), &[why]);
    }
    let edit = |line, from| json!({"range": range(line, from, from + 1), "newText": "count"});
    assert_eq!(changes[editor.uri("a.rules")], json!([edit(1, 5), edit(1, 21), edit(1, 30)]));
    assert_eq!(changes[editor.uri("user.rules")], json!([edit(1, 11)]));
    editor.stop();
}

#[test]
fn formatting_and_semantic_tokens() {
    let mut editor = Editor::start(&[]);
    editor.type_in("fn f(n)=n+1// 𝛑");
    let edits = editor.ask("formatting", "", json!({"options": {"tabSize": 2, "insertSpaces": true}}));
    assert_eq!(edits["result"], json!([{"range": range(0, 0, 16), "newText": "fn f(n) = n + 1  // 𝛑\n"}]));
    let tokens = [[0, 2, 0], [3, 1, 5], [2, 1, 7], [3, 1, 7], [2, 1, 3], [1, 5, 1]];
    let data = tokens.map(|[step, length, kind]| [0, step, length, kind, 0]).concat();
    assert_eq!(editor.ask("semanticTokens/full", "", json!({}))["result"]["data"], json!(data));
    editor.stop();
}

#[test]
fn every_request_is_answered_at_every_stage_of_typing() {
    let mut editor = Editor::start(&[]);
    let text = "use onnx\nrule `é` { y @ onnx.Elu?(x: T[N], ..r) if (x).rank > 0 => remark(\"𝛑{y}\") } // é\n";
    for (end, _) in text.char_indices() {
        editor.type_in(&text[..end]);
        for method in ["hover", "definition", "prepareRename", "completion", "semanticTokens/full"] {
            let reply = editor.ask(method, &text[..end], json!({}));
            assert_eq!(reply["error"], Value::Null, "{method} after {}", &text[..end]);
        }
    }
    editor.stop();
}
