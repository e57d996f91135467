//! TensorFlow's checkpoints, and variables that outlive a run.

use std::{fs, thread};

use rulec::{Device, Model, Options, Session, SessionOptions, Tensor};
use rulec_formats::safetensors;

use crate::workspace::{DEVICE, ROOT, Workspace, assert_mentions};

const SHARD: &str = "m/variables/variables.data-00001-of-00002";

fn with_model() -> Workspace {
    let workspace = Workspace::with(&[]);
    workspace.output_of("cp -R $ROOT/spec-tests/commands/tensorflow/saved m");
    workspace
}

fn stepping(workspace: &Workspace) -> Session {
    let model = Model::load(workspace.path("m"), &Options { signature: Some("step".into()), ..Options::default() });
    model.unwrap().session(&SessionOptions { device: Device::named(DEVICE), ..SessionOptions::default() }).unwrap()
}

fn step(session: &Session) -> Result<Vec<f64>, String> {
    let outputs = session.run([("x", Tensor::scalar(1f32))]).map_err(|error| error.to_string())?;
    Ok(outputs[0].as_tensor().unwrap().to_f64s().unwrap())
}

#[test]
fn a_file_of_variables_is_applied_whole_or_not_at_all() {
    let workspace = with_model();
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
    let session = stepping(&with_model());
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..25).for_each(|_| _ = step(&session).unwrap()))));
    assert_eq!(step(&session).unwrap(), [111.0, 222.0]);
}

#[cfg(feature = "llvm")]
#[test]
fn a_session_opens_on_a_corrupt_variable_and_fails_at_each_read_of_it() {
    let workspace = with_model();
    workspace.write(SHARD, [0; 8]);
    let session = stepping(&workspace);
    for _ in 0..2 {
        let causes = ["cannot read the variable `total`", SHARD, "`b` does not match its checksum"];
        assert_mentions(&step(&session).unwrap_err(), &causes);
    }
    safetensors::write(&workspace.path("v.safetensors"), &[("total".into(), Tensor::vector(vec![0f32, 0.0]))]).unwrap();
    session.restore_variables(workspace.path("v.safetensors")).unwrap();
    assert_eq!(step(&session).unwrap(), [1.0, 2.0]);
}

#[test]
fn no_damage_to_the_index_goes_unnoticed() {
    let workspace = with_model();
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
fn a_failed_assertion_says_why_and_changes_no_variable() {
    let fetches = vec!["y".into(), "check".into()];
    let options = Options { initializer: Some("start".into()), fetches, ..Default::default() };
    let model = Model::load(format!("{ROOT}/spec-tests/commands/tensorflow/assertion.pbtxt"), &options).unwrap();
    let session = model.session(&SessionOptions { device: Device::named(DEVICE), ..Default::default() }).unwrap();
    let failure = session.run([("x", Tensor::scalar(9f32))]).unwrap_err().to_string();
    assert_mentions(&failure, &["node `check`", "the assertion failed: x is too large"]);
    assert_eq!(session.run([("x", Tensor::scalar(1f32))]).unwrap(), [Tensor::scalar(6f32).into()]);
}
