#!/bin/sh
# installs.sh WHEEL MODEL_DIR
#
# Installs rulec in each way that the README gives, outside the checkout, and runs the model. The two installs from git
# take what is committed, and share their build folder.
set -eu
wheel=$1 model=$2
root=$(cd "$(dirname "$0")/../../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export CARGO_TARGET_DIR="$work/target"

run() {
    echo "== $*"
    "$@" run "$model/model.onnx" --data "$model/test_data_set_0" --no-cache | tee found
    cmp found wanted
}

"$RULEC" run "$model/model.onnx" --data "$model/test_data_set_0" --no-cache >wanted
for source in "$wheel" "git+file://$root"; do
    "${PYTHON:-python3}" -m venv --clear venv
    venv/bin/pip install --quiet --disable-pip-version-check "$source"
    run venv/bin/rulec
    venv/bin/python -c 'import rulec, sys; assert rulec.InferenceSession(sys.argv[1]).get_inputs()' "$model/model.onnx"
    if ldd venv/lib/python*/site-packages/rulec/*.so | grep LLVM; then exit 1; fi
done
cargo install --quiet --locked --root cargo --git "file://$root" rulec
run cargo/bin/rulec
