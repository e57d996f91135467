//! SavedModels: signatures, checkpoints, and variables that outlive a run.

use std::{fs, thread};

use rulec::{Device, Model, Options, Session, SessionOptions, Tensor};
use rulec_formats::safetensors;

use super::build::{PAIR, constant, node, placeholder, write_checkpoint};
use crate::workspace::{DEVICE, Workspace, assert_mentions};

const SHARDS: [&str; 2] = ["m/variables/variables.data-00000-of-00002", "m/variables/variables.data-00001-of-00002"];

fn signature(name: &str, output: &str) -> String {
    let tensor = |key, name| format!("key: '{key}' value {{ name: '{name}:0' dtype: DT_FLOAT tensor_shape {{}} }}");
    format!(
        "signature_def {{ key: '{name}' value {{ inputs {{ {} }} outputs {{ {} }} }} }}",
        tensor("x", "x"),
        tensor("y", output)
    )
}

/// `step` adds `gain * x` to `total`, and gives that. `serve` gives `total * x`.
fn with_model(more: &str) -> Workspace {
    let texts =
        |name, texts| constant(name, &[], &format!("dtype: DT_STRING tensor_shape {{ dim {{ size: 2 }} }} {texts}"));
    let nodes = [
        placeholder("x", "DT_FLOAT"),
        placeholder("filename", "DT_STRING"),
        node("gain", "VarHandleOp", &[], &PAIR),
        node("total", "VarHandleOp", &[], &PAIR),
        texts("names", "string_val: ['a', 'b']"),
        texts("slices", ""),
        node("restore", "RestoreV2", &["filename", "names", "slices"], &[]),
        node("set_gain", "AssignVariableOp", &["gain", "restore"], &[]),
        node("set_total", "AssignVariableOp", &["total", "restore:1"], &[]),
        node("restore_all", "NoOp", &["^set_gain", "^set_total"], &[]),
        node("read_gain", "ReadVariableOp", &["gain"], &[]),
        node("share", "Mul", &["read_gain", "x"], &[]),
        node("update", "AssignAddVariableOp", &["total", "share"], &[]),
        node("after", "ReadVariableOp", &["total", "^update"], &[]),
        node("read_total", "ReadVariableOp", &["total"], &[]),
        node("scaled", "Mul", &["read_total", "x"], &[]),
    ];
    let saver = "saver_def { filename_tensor_name: 'filename:0' restore_op_name: 'restore_all' }";
    let signatures = signature("step", "after") + &signature("serve", "scaled");
    let text = format!("meta_graphs {{ graph_def {{ {} }} {saver} {signatures} {more} }}", nodes.concat());
    let workspace = Workspace::with(&[("m/saved_model.pbtxt", &text)]);
    write_checkpoint(&workspace, "m/variables/variables", &[("a", [1.0, 2.0]), ("b", [10.0, 20.0])]);
    workspace.write_tensor("two/input_0.pb", "x", Tensor::scalar(2f32));
    workspace
}

fn stepping(workspace: &Workspace) -> Session {
    let model = Model::load(workspace.path("m"), &Options { signature: Some("step".into()), ..Options::default() });
    let device = if cfg!(feature = "llvm") { Device::Cpu } else { Device::Reference };
    model.unwrap().session(&SessionOptions { device, ..SessionOptions::default() }).unwrap()
}

fn step(session: &Session) -> Result<Vec<f64>, String> {
    let outputs = session.run([("x", Tensor::scalar(1f32))]).map_err(|error| error.to_string())?;
    Ok(outputs[0].as_tensor().unwrap().to_f64s().unwrap())
}

#[test]
fn a_signature_is_chosen_by_name() {
    let workspace = with_model("");
    workspace.refuses("inspect m", &["m: the model has no default signature; choose one of `serve`, `step`"]);
    workspace.refuses(
        "inspect m --signature steps",
        &["no signature `steps`; it has `serve`, `step`; did you mean `step`?"],
    );
    workspace.refuses("inspect m --fetch after", &["a SavedModel has `--signature`"]);
    workspace.refuses("inspect two", &["two: this folder is not a SavedModel"]);
    assert_mentions(
        &workspace.succeeds("inspect m/saved_model.pbtxt --signature serve"),
        &["y: f32[2]", "unsupported ops: 0"],
    );
    assert_mentions(&with_model(&signature("serving_default", "x")).succeeds("inspect m"), &["y: f32[]"]);
}

#[test]
fn variables_that_are_only_read_are_frozen_and_their_start_up_code_is_reported() {
    let workspace = with_model("");
    let (_, warnings) = workspace.exits(0, "opt m --signature serve -o m.onnx --expect freeze_variable=1 --validate");
    assert_mentions(&warnings, &["removed dead start-up code, of `gain`, `total`: 2 tf.InitializeVariable"]);
    assert_mentions(&workspace.succeeds("run m.onnx --data two --device reference"), &["y: f32[2] = [20.0, 40.0]"]);
}

#[test]
fn saved_variables_start_any_signature() {
    let workspace = with_model("");
    for flags in
        [DEVICE, "reference", &format!("{DEVICE} --disable freeze_variable"), &format!("{DEVICE} --pipeline none")]
    {
        let run = |more: &str| workspace.succeeds(&format!("run m --data two --device {flags} {more}"));
        assert_mentions(&run("--data two --signature step --save v.safetensors"), &["[12.0, 24.0]", "[14.0, 28.0]"]);
        assert_mentions(&run("--signature serve --restore v.safetensors"), &["[28.0, 56.0]"]);
        assert_mentions(&run("--signature step --restore v.safetensors --save v.safetensors"), &["[16.0, 32.0]"]);
        assert_mentions(&run("--signature step --restore v.safetensors"), &["[18.0, 36.0]"]);
    }
}

#[test]
fn a_file_of_variables_is_applied_whole_or_not_at_all() {
    let workspace = with_model("");
    let (session, path) = (stepping(&workspace), workspace.path("v.safetensors"));
    let pair = Tensor::vector(vec![0f32, 0.0]);
    let faults = [("zeal", pair.clone(), "no variable `zeal`"), ("gain", Tensor::scalar(1f32), "`gain`")];
    for (name, tensor, cause) in faults {
        safetensors::write(&path, &[("total".into(), pair.clone()), (name.into(), tensor)]).unwrap();
        assert_mentions(&session.restore_variables(&path).unwrap_err().to_string(), &["v.safetensors: ", cause]);
        workspace.refuses("inspect m --signature step --restore v.safetensors", &["v.safetensors: ", cause]);
    }
    workspace.write("v.safetensors", "not tensors");
    assert_mentions(&session.restore_variables(&path).unwrap_err().to_string(), &["is not a safetensors file"]);

    session.save_variables(&path).unwrap();
    assert_eq!([step(&session).unwrap(), step(&session).unwrap()], [[11.0, 22.0], [12.0, 24.0]]);
    session.restore_variables(&path).unwrap();
    assert_eq!(step(&session).unwrap(), [11.0, 22.0]);
}

#[test]
fn runs_on_several_threads_lose_no_update() {
    let session = stepping(&with_model(""));
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..25).for_each(|_| _ = step(&session).unwrap()))));
    assert_eq!(step(&session).unwrap(), [111.0, 222.0]);
}

#[cfg(feature = "llvm")]
#[test]
fn a_session_opens_on_a_corrupt_variable_and_fails_at_each_read_of_it() {
    let workspace = with_model("");
    workspace.write(SHARDS[1], [0; 8]);
    let session = stepping(&workspace);
    for _ in 0..2 {
        let causes = ["cannot read the variable `total`", SHARDS[1], "`b` does not match its checksum"];
        assert_mentions(&step(&session).unwrap_err(), &causes);
    }
    safetensors::write(&workspace.path("v.safetensors"), &[("total".into(), Tensor::vector(vec![0f32, 0.0]))]).unwrap();
    session.restore_variables(workspace.path("v.safetensors")).unwrap();
    assert_eq!(step(&session).unwrap(), [1.0, 2.0]);
}

#[test]
fn a_damaged_checkpoint_is_never_used() {
    let commands = ["run m --device reference", &format!("run m --device {DEVICE}"), "opt m -o m.graph"];
    for shard in SHARDS {
        let workspace = with_model("");
        let refused =
            |cause| commands.map(|command| workspace.refuses(&format!("{command} --signature step"), &[shard, cause]));
        workspace.write(shard, [0; 8]);
        refused("the shard is corrupt");
        workspace.write(shard, [0; 7]);
        refused("which is truncated");
        fs::remove_file(workspace.path(shard)).unwrap();
        refused("this shard of the checkpoint is missing");
        assert!(!workspace.path("m.graph").exists());
    }
}

#[test]
fn no_damage_to_the_index_goes_unnoticed() {
    let workspace = with_model("");
    let path = workspace.path("m/variables/variables.index");
    let (whole, options) =
        (fs::read(&path).unwrap(), Options { signature: Some("serve".into()), ..Options::default() });
    // Most of the footer is padding.
    for at in (0..whole.len() - 48).chain(whole.len() - 46..whole.len() - 44).step_by(3) {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x41;
        for damaged in [&flipped[..], &whole[..at]] {
            fs::write(&path, damaged).unwrap();
            let error = Model::load(workspace.path("m"), &options).err().expect("the index is damaged");
            assert_mentions(&error.to_string(), &["variables.index: the file is "]);
        }
    }
}

#[test]
fn start_up_code_that_is_not_there_is_an_error() {
    let workspace = with_model("collection_def { key: 'legacy_init_op' value { node_list { value: 'tables' } } }");
    workspace.refuses("inspect m --signature serve", &["the start-up code: there is no node `tables`"]);
}
