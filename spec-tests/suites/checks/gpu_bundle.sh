#!/bin/sh
# gpu_bundle.sh OUT.tar.xz CASES...
#
# Packs what gpu.py needs on a machine with no network, Rust or LLVM. $RULEC is a release build, which holds LLVM.
set -eu
out=$1
shift
sources=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/rulec-gpu
mkdir -p "$bundle/cases"
strip -o "$bundle/rulec" "$RULEC"
cp "$sources/suites/checks/gpu.py" "$bundle/test_gpu.py"
(cd "$sources" && cp --parents generators/__init__.py generators/gpu_models.py harness/__init__.py \
    harness/command_line.py "$bundle")
for cases do cp -r "$cases" "$bundle/cases"; done
# The expected outputs are the CPU's, on that machine.
find "$bundle/cases" -name 'output_*.pb' -delete
tar -C "$work" -cf - rulec-gpu | xz -2 >"$work/bundle"
size=$(wc -c <"$work/bundle")
[ "$size" -le 60000000 ] || { echo "the bundle has $size bytes, which is more than 60 MB" >&2; exit 1; }
mv "$work/bundle" "$out"
echo "wrote $out, $size bytes; there, unpack it and run: python3 rulec-gpu/test_gpu.py rulec-gpu/cases"
