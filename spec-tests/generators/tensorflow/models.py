"""Write TensorFlow models, with reference inputs and outputs.

    python -m generators.tensorflow.models OUT_DIR [NAME...]

Each model gets test_data_set_N/{input,output}_M.pb in the ONNX test-data layout, beside one of:

    saved_model/              tensors are named by their keys in the serving_default signature
    model.pb, model.pbtxt     a GraphDef; tensors are named by their nodes: the inputs are the
                              Placeholders and the outputs are the nodes with no consumer

Weights are seeded random numbers. Outputs come from TensorFlow, which loads the written model once
and runs the data sets in order, with Grappler, XLA and oneDNN off. Models already there are
skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from generators.model_folders import Recipe, write_recipes
from generators.seeded import Params, Random
from harness.tensors import DataSet

v1, layers = tf.compat.v1, keras.layers
tf.get_logger().setLevel("ERROR")
tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})  # for function calls

Feed = dict[str, np.ndarray]


def unoptimized() -> tf.compat.v1.Session:
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    return v1.Session(graph=tf.Graph(), config=config)


def run(runtime: tf.compat.v1.Session, inputs: Mapping[str, str], outputs: Mapping[str, str], feed: Feed) -> DataSet:
    """`inputs` and `outputs` map the names in the data set to tensors of the graph."""
    results = runtime.run(dict(outputs), {tensor: feed[name] for name, tensor in inputs.items()})
    return [(name, np.asarray(feed[name])) for name in inputs], [(name, np.asarray(results[name])) for name in outputs]


def run_saved_model(folder: Path, feeds: Sequence[Feed]) -> list[DataSet]:
    with unoptimized() as runtime:
        signature = v1.saved_model.load(runtime, ["serve"], str(folder / "saved_model")).signature_def[
            "serving_default"
        ]
        inputs, outputs = (
            {key: side[key].name for key in sorted(side)} for side in (signature.inputs, signature.outputs)
        )
        return [run(runtime, inputs, outputs, feed) for feed in feeds]


def write_graph(path: Path, graph: tf.compat.v1.GraphDef, feeds: Sequence[Feed]) -> list[DataSet]:
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    consumed = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
    inputs = {node.name: f"{node.name}:0" for node in graph.node if node.op == "Placeholder"}
    outputs = {node.name: f"{node.name}:0" for node in graph.node if node.name not in consumed}
    with unoptimized() as runtime:
        tf.import_graph_def(graph, name="")
        return [run(runtime, inputs, outputs, feed) for feed in feeds]


def freeze(function: Callable[..., Any], *specs: tf.TensorSpec) -> tf.compat.v1.GraphDef:
    return convert_variables_to_constants_v2(tf.function(function).get_concrete_function(*specs)).graph.as_graph_def()


def random_cnn(application: Callable[..., keras.Model]) -> keras.Model:
    """Random weights, with batch-norm statistics measured so that activations do not vanish."""
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    r, pixels = Random(), keras.Input((224, 224, 3), name="pixel_values")
    network = application(weights=None, input_tensor=pixels, input_shape=(224, 224, 3), classifier_activation=None)
    model = keras.Model(pixels, {"logits": network.output})
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(r.normal(*layer.gamma.shape, mean=0.8, std=0.15))
            layer.beta.assign(r.normal(*layer.beta.shape, mean=0.4, std=0.2))  # or depth amplifies rounding errors
    model(r.image(8, 224), training=True)
    return model


def images() -> list[Feed]:
    r = Random()
    return [{"pixel_values": r.image(batch, 224)} for batch in (1, 2)]


def mobilenet(folder: Path) -> list[DataSet]:
    random_cnn(keras.applications.MobileNetV2).export(folder / "saved_model", verbose=False)
    return run_saved_model(folder, images())


def encoder(folder: Path) -> list[DataSet]:
    r, vocabulary, d, heads = Random(), 4096, 256, 4
    blocks = [
        {
            "q": r.layer(d, d),
            "k": r.layer(d, d),
            "v": r.layer(d, d),
            "out": r.layer(d, d),
            "norm1": r.norm(d),
            "up": r.layer(d, 4 * d),
            "down": r.layer(4 * d, d),
            "norm2": r.norm(d),
        }
        for _ in range(2)
    ]
    params = {"tokens": r.normal(vocabulary, d), "positions": r.normal(512, d, std=0.5), "blocks": blocks}
    params = tf.nest.map_structure(tf.Variable, params)

    def dense(p: Params, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.einsum("bsi,io->bso", x, p["w"]), p["b"])

    def layer_norm(p: Params, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), p["b"], p["w"], 1e-6)

    def encode(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        batch, length = tf.shape(ids)[0], tf.shape(ids)[1]
        x = tf.gather(params["tokens"], ids) + tf.gather(params["positions"], tf.range(length))
        bias = (1 - tf.cast(mask, tf.float32))[:, None, None, :] * -1e9
        for b in params["blocks"]:
            split = (tf.reshape(dense(b[part], x), [batch, length, heads, d // heads]) for part in "qkv")
            q, k, v = (tf.transpose(t, [0, 2, 1, 3]) for t in split)
            weights = tf.nn.softmax(tf.matmul(q, k, adjoint_b=True) * (d // heads) ** -0.5 + bias)
            mixed = tf.reshape(tf.einsum("bhqk,bhkd->bqhd", weights, v), [batch, length, d])
            x = layer_norm(b["norm1"], x + dense(b["out"], mixed))
            x = layer_norm(b["norm2"], x + dense(b["down"], tf.nn.gelu(dense(b["up"], x))))
        return x

    def feed(batch: int, length: int) -> Feed:
        used = length - np.arange(1, batch + 1)[:, None] * (length // 8)
        return {
            "input_ids": r.ids(vocabulary, batch, length),
            "attention_mask": (np.arange(length) < used).astype(np.int32),
        }

    graph = freeze(encode, *(tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "attention_mask")))
    return write_graph(folder / "model.pb", graph, [feed(1, 128), feed(2, 37)])


def legacy(folder: Path) -> list[DataSet]:
    """Reference variables and dataflow control flow. The data sets take both branches and 3, 7 and 0 trips."""
    r = Random()

    def variable(name: str, value: np.ndarray) -> Any:
        """The initial value differs from the checkpoint's, so running the initialiser gives wrong results."""
        result = v1.Variable(tf.zeros(value.shape), name=name, use_resource=False)
        result.load(value)
        return result

    v1.disable_control_flow_v2()
    try:
        with unoptimized() as runtime:
            inputs = {
                "image": v1.placeholder(tf.float32, [None, 16, 16, 3], "x"),
                "squash": v1.placeholder(tf.bool, [], "flag"),
                "steps": v1.placeholder(tf.int32, [], "n"),
            }
            x = tf.nn.conv2d(inputs["image"], variable("conv/kernel", r.layer(3, 3, 3, 8)["w"]), 2, "SAME")
            means = {"gamma": 1, "beta": 0, "moving_mean": 0, "moving_variance": 1}
            statistics = [variable(f"norm/{name}", r.normal(8, mean=mean, std=0.2)) for name, mean in means.items()]
            x = tf.nn.relu(v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0])
            x = tf.reshape(tf.nn.max_pool2d(x, 3, 2, "SAME"), [-1, 128])
            h = v1.nn.xw_plus_b(x, *(variable(f"dense/{name}", value) for name, value in r.layer(128, 32).items()))
            h = v1.cond(inputs["squash"], lambda: tf.tanh(h), lambda: 0.5 * tf.nn.relu(h))
            w = variable("loop/kernel", r.layer(32, 32)["w"])
            _, state = v1.while_loop(lambda i, _: i < inputs["steps"], lambda i, s: (i + 1, tf.tanh(s @ w) + h), (0, h))
            outputs = {"state": state, "scores": tf.nn.softmax(state)}
            builder = v1.saved_model.Builder(str(folder / "saved_model"))
            signatures = {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}
            builder.add_meta_graph_and_variables(runtime, ["serve"], signatures, saver=v1.train.Saver(sharded=True))
            builder.save()
    finally:
        v1.enable_control_flow_v2()
    cases = [(1, True, 3), (5, False, 7), (2, True, 0)]
    feeds = [
        {"image": r.normal(b, 16, 16, 3), "squash": np.array(s), "steps": np.array(n, np.int32)} for b, s, n in cases
    ]
    return run_saved_model(folder, feeds)


def train_step(folder: Path) -> list[DataSet]:
    """The data sets are consecutive steps on one batch: only the updated variables change the loss."""
    r, model = Random(), tf.Module()
    model.weights = [tf.Variable(value) for shape in ((64, 128), (128, 10)) for value in r.layer(*shape).values()]

    def step(x: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        w1, b1, w2, b2 = weights = list(model.weights)
        with tf.GradientTape() as tape:
            logits = tf.nn.bias_add(tf.nn.relu(tf.nn.bias_add(x @ w1, b1)) @ w2, b2)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.2 * gradient)
        return {"loss": loss}

    traced = tf.function(
        step, input_signature=[tf.TensorSpec([None, 64], tf.float32, "x"), tf.TensorSpec([None], tf.int32, "labels")]
    )
    tf.saved_model.save(model, str(folder / "saved_model"), signatures=traced)
    return run_saved_model(folder, [{"x": r.normal(32, 64), "labels": r.ids(10, 32)}] * 5)


def mixed(folder: Path) -> list[DataSet]:
    """Compilable chains around Where and Unique. In the last data set Where finds nothing."""
    r = Random()
    with tf.Graph().as_default() as graph:
        x, ids = v1.placeholder(tf.float32, [None, 16], "x"), v1.placeholder(tf.int32, [None], "ids")
        threshold, begin = v1.placeholder(tf.float32, [], "threshold"), v1.placeholder(tf.int32, [2], "begin")
        h = tf.tanh(v1.nn.xw_plus_b(x, *r.layer(16, 8).values()))
        rows = tf.squeeze(tf.where(tf.sigmoid(tf.reduce_sum(h, 1)) > threshold), 1)
        kept = tf.nn.relu(tf.gather(h, rows) @ r.layer(8, 4)["w"] + 0.5, name="kept")
        tf.math.log1p(tf.reduce_sum(tf.square(kept), 0), name="energy")
        buckets, positions = tf.unique((ids * 3 + 1) % 7)
        embedded = tf.exp(0.5 * tf.gather(r.normal(7, 4), buckets), name="embedded")
        tf.subtract(tf.gather(embedded, positions), 1.0, name="spread")
        tf.multiply(tf.slice(h, begin, [2, 4]), 2.0, name="window")
    cases = [(12, 9, 0.5, [3, 1]), (5, 3, 0.3, [0, 4]), (4, 1, 2.0, [2, 0])]
    feeds = [
        {
            "x": r.normal(n, 16),
            "ids": r.ids(100, m) - 50,
            "threshold": np.array(t, np.float32),
            "begin": np.array(b, np.int32),
        }
        for n, m, t, b in cases
    ]
    return write_graph(folder / "model.pbtxt", graph.as_graph_def(), feeds)


def exported(folder: Path, model: keras.Model, feeds: Sequence[Feed]) -> list[DataSet]:
    """Biases and shifts start at 0 in Keras, which would hide a mistake in them."""
    r = Random()
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign_add(r.normal(*weight.shape, std=0.1))
    model.export(folder / "saved_model", verbose=False)
    return run_saved_model(folder, feeds)


def fresh_keras() -> Random:
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    return Random()


def lstm(folder: Path) -> list[DataSet]:
    r, x = fresh_keras(), keras.Input((None, 64), name="x")
    h = layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(x))
    model = keras.Model(x, {"scores": layers.Dense(10, activation="softmax")(h)})
    return exported(folder, model, [{"x": r.normal(batch, steps, 64)} for batch, steps in ((8, 64), (1, 5), (3, 1))])


def recurrent(folder: Path) -> list[DataSet]:
    """The other recurrent layers, backwards, and under a mask."""
    r, ids = fresh_keras(), keras.Input((None,), dtype="int32", name="ids")
    masked = layers.LSTM(12, return_sequences=True)(layers.Embedding(50, 16, mask_zero=True)(ids))
    last, _, cell = layers.LSTM(6, return_state=True, go_backwards=True)(masked)
    h = layers.Bidirectional(layers.GRU(5, return_sequences=True))(layers.Embedding(50, 4)(ids))
    h = layers.SimpleRNN(10, return_sequences=True)(layers.TimeDistributed(layers.Dense(8, activation="elu"))(h))
    model = keras.Model(ids, {"last": last, "cell": cell, "mean": layers.GlobalAveragePooling1D()(h)})
    used = np.arange(9) < np.array([[9], [4], [1]])
    return exported(
        folder, model, [{"ids": ((1 + r.ids(49, 3, 9)) * used).astype(np.int32)}, {"ids": 1 + r.ids(49, 1, 2)}]
    )


def densenet(folder: Path) -> list[DataSet]:
    """DenseNet-121 with fewer layers in each block."""

    def application(**settings: Any) -> keras.Model:
        return keras.src.applications.densenet.DenseNet([3, 4, 6, 4], **settings)

    random_cnn(application).export(folder / "saved_model", verbose=False)
    return run_saved_model(folder, images())


def transformer(folder: Path) -> list[DataSet]:
    r, ids = fresh_keras(), keras.Input((None,), dtype="int32", name="ids")
    h = layers.Embedding(1000, 256)(ids)
    for causal in (False, True):
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 64)(h, h, use_causal_mask=causal))
        h = layers.LayerNormalization()(h + layers.Dense(256)(layers.Dropout(0.1)(layers.Dense(1024, "gelu")(h))))
    return exported(folder, keras.Model(ids, {"hidden": h}), [{"ids": r.ids(1000, 1, 128)}, {"ids": r.ids(1000, 3, 7)}])


def image_layers(folder: Path) -> list[DataSet]:
    """The image and attention layers that the other models lack."""
    r, x = fresh_keras(), keras.Input((24, 20, 3), name="x")
    h = layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="swish")(layers.Rescaling(0.5, 0.1)(x))
    h = layers.GroupNormalization(2)(
        layers.SeparableConv2D(8, 3, strides=2, padding="same", activation="hard_swish")(h)
    )
    h = h * layers.Dense(8, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(h))
    h = layers.PReLU(shared_axes=[1, 2])(
        layers.DepthwiseConv2D(3, padding="same", dilation_rate=2, depth_multiplier=2)(h)
    )
    up = layers.Conv2DTranspose(4, 3, strides=2, padding="same", activation="mish")(h)
    up = layers.Concatenate()([up, layers.UpSampling2D()(h), layers.UpSampling2D(interpolation="bilinear")(h)])
    h = layers.Cropping2D(((1, 2), (0, 3)))(layers.ZeroPadding2D(1)(layers.Conv2D(6, 3, groups=2)(up)))
    h = layers.AveragePooling2D(3, 2, "same")(layers.LeakyReLU()(layers.Resizing(13, 11)(layers.CenterCrop(16, 14)(h))))
    rows = layers.MaxPooling1D()(layers.Conv1D(8, 3, padding="causal", dilation_rate=2)(layers.Reshape((-1, 6))(h)))
    attended = layers.Attention(use_scale=True)([rows, rows]) + layers.AdditiveAttention()([rows, rows])
    attended = layers.RMSNormalization()(layers.GroupQueryAttention(4, 4, 2)(attended, rows))
    volume = layers.MaxPooling3D()(layers.Conv3D(2, 2)(layers.Reshape((7, 6, 3, 2))(h)))
    frames = layers.ConvLSTM1D(3, 3)(layers.Permute((2, 1, 3))(h))
    outputs = {"attended": layers.UnitNormalization()(attended), "volume": layers.Flatten()(volume), "frames": frames}
    return exported(folder, keras.Model(x, outputs), [{"x": r.normal(batch, 24, 20, 3)} for batch in (2, 1)])


def keras_training(folder: Path) -> list[DataSet]:
    """Five steps of Adam on a small network with batch norm and dropout, whose state is all in variables."""
    r, x = fresh_keras(), keras.Input((12, 12, 3))
    h = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same", use_bias=False)(x)))
    h = layers.AveragePooling2D(2)(layers.DepthwiseConv2D(3, activation="tanh")(layers.MaxPooling2D()(h)))
    model = keras.Model(x, layers.Dense(10)(layers.Dropout(0.25)(layers.Flatten()(h))))
    return trained(folder, model, keras.optimizers.Adam(0.01), {"x": r.normal(16, 12, 12, 3), "labels": r.ids(10, 16)})


def recurrent_training(folder: Path) -> list[DataSet]:
    """The gradient runs through a loop, and into an embedding."""
    r, x = fresh_keras(), keras.Input((6,), dtype="int32")
    h = layers.LayerNormalization()(layers.Embedding(20, 8)(x))
    model = keras.Model(x, layers.Dense(10)(layers.LSTM(8)(h + layers.MultiHeadAttention(2, 4)(h, h))))
    return trained(
        folder, model, keras.optimizers.SGD(0.1, momentum=0.9), {"x": r.ids(20, 4, 6), "labels": r.ids(10, 4)}
    )


def trained(folder: Path, model: keras.Model, optimizer: keras.Optimizer, batch: Feed) -> list[DataSet]:
    optimizer.build(model.trainable_variables)
    module = tf.Module()
    module.state = [variable.value for variable in (*model.variables, *optimizer.variables)]

    def step(x: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(labels, model(x, training=True), from_logits=True)
            loss = tf.reduce_mean(losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return {"loss": loss}

    traced = tf.function(
        step, input_signature=[tf.TensorSpec([None, *v.shape[1:]], v.dtype, name) for name, v in batch.items()]
    )
    tf.saved_model.save(module, str(folder / "saved_model"), signatures=traced)
    return run_saved_model(folder, [batch] * 5)


def stateful(folder: Path) -> list[DataSet]:
    """Variables that change inside a branch and a loop, and one that changes its shape."""
    r, module = Random(), tf.Module()
    module.total, module.calls = tf.Variable(r.normal(4)), tf.Variable(0, dtype=tf.int64)
    module.history = tf.Variable(np.zeros((0, 4), np.float32), shape=[None, 4])
    module.table, module.label = tf.Variable(r.normal(6, 4)), tf.Variable("seen")

    def step(x: tf.Tensor, n: tf.Tensor) -> dict[str, tf.Tensor]:
        before = module.total.read_value()
        for i in tf.range(n):
            if i % 2 == 0:
                module.total.assign_add(x * module.table[i])
            else:
                module.table[i].assign(module.total)
        if n > 2:
            module.calls.assign_add(1)
        module.history.assign(tf.concat([module.history, [module.total]], 0))
        return {
            "before": before,
            "history": module.history * 1,
            "calls": module.calls + 0,
            "label": module.label + "!" == "seen!",
        }

    traced = tf.function(step, input_signature=[tf.TensorSpec([4], tf.float32, "x"), tf.TensorSpec([], tf.int32, "n")])
    tf.saved_model.save(module, str(folder / "saved_model"), signatures=traced)
    return run_saved_model(folder, [{"x": r.normal(4), "n": np.array(n, np.int32)} for n in (3, 0, 5, 2)])


MODELS: dict[str, Recipe] = {
    "tf-mobilenet": mobilenet,
    "tf-encoder": encoder,
    "tf-legacy": legacy,
    "tf-train-step": train_step,
    "tf-mixed": mixed,
    "tf-lstm": lstm,
    "tf-recurrent": recurrent,
    "tf-densenet": densenet,
    "tf-transformer": transformer,
    "tf-image-layers": image_layers,
    "tf-keras-training": keras_training,
    "tf-recurrent-training": recurrent_training,
    "tf-stateful": stateful,
}

if __name__ == "__main__":
    write_recipes(MODELS)
