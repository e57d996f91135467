# Puts here the example plug-in with faults that $FAULT chooses, its rules, a model, and that model's right result.
runtime=$ROOT/engine/runtime
cc -shared -fPIC -pthread -Wall -Werror -I "$runtime/include" -I "$runtime/examples/accelerator" \
    "$ROOT/engine/rulec/tests/rulec/faulty_plugin.c" -o faulty.so -lm
cp "$runtime/examples/accelerator/acme.rules" .
cat > m.graph <<END
use onnx
graph(x: f32[2, N, 4]) {
    let y = Gelu(MatMul(Exp(x), seeded(f32, [4, 8], 1)) + seeded(f32, [8], 2))
    Tanh(on("acme", Relu(Reshape(y, [-1, 4]))))
}
END
rulec run m.graph --device reference --seed 1 --out wanted
