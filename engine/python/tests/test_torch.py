"""`torch.compile(backend="rulec")`. The suites in `spec-tests` cover the ops and whole models."""

import gc
import logging
import mmap
import os
import threading

import numpy as np
import pytest
import torch
from torch import nn

import rulec

# The weight covers whole pages, which are marked, and the bias does not.
WIDTH = 128


@pytest.fixture(autouse=True)
def log(caplog):
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with caplog.at_level(logging.INFO, "rulec.torch"), torch.no_grad():
        yield caplog


def compiled(function, **keywords):
    return torch.compile(function, backend="rulec", fullgraph=True, **keywords)


def agree(found, expected, **keywords):
    torch.testing.assert_close(found, expected, **{"rtol": 1e-4, "atol": 1e-4, "equal_nan": True, **keywords})


def compilations(log):
    return sum(text.startswith("compiling") for text in log.messages)


def left_to_eager(log):
    return [it.getMessage() for it in log.records if it.name == "rulec.torch" and it.levelno == logging.WARNING]


def check(function, *inputs, **keywords):
    agree(compiled(function)(*inputs), function(*inputs), **keywords)


EDITS = {
    "in place": lambda layer, _: layer.weight.mul_(2),
    "through data": lambda layer, _: layer.weight.data[64, 64].add_(1),
    "through an older array": lambda _, array: array.__setitem__((64, 64), 5),
    "the first element": lambda _, array: array.__setitem__((0, 0), 5),
    "the last element": lambda _, array: array.__setitem__((-1, -1), 5),
    "the bias": lambda layer, _: layer.bias.data.zero_(),
    "other strides": lambda layer, _: setattr(layer.weight, "data", layer.weight.data.t()),
    "fewer elements": lambda layer, _: setattr(layer.bias, "data", layer.bias.data[:1]),
    "new data": lambda layer, _: setattr(layer.weight, "data", torch.randn(WIDTH, WIDTH)),
    "a new parameter": lambda layer, _: setattr(layer, "weight", nn.Parameter(torch.randn(WIDTH, WIDTH))),
    "reloaded": lambda layer, _: layer.load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict()),
    "assigned": lambda layer, _: layer.load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict(), assign=True),
}


def layer_and_input():
    layer, x = nn.Linear(WIDTH, WIDTH), torch.ones(2, WIDTH)
    run = compiled(layer)
    agree(run(x), layer(x))
    return layer, run, x


@pytest.mark.parametrize("edit", EDITS)
def test_a_changed_weight_is_never_stale(edit, log):
    layer, x = nn.Linear(WIDTH, WIDTH), torch.ones(2, WIDTH)
    array, run = layer.weight.detach().numpy(), compiled(layer)
    before = run(x)
    agree(run(x), layer(x))
    assert log.messages == ["compiling 2 ops, with 2 weights as constants"]
    EDITS[edit](layer, array)
    assert not torch.allclose(layer(x), before)
    agree(run(x), layer(x))


def test_the_same_values_again_compile_nothing(log):
    layer, run, x = layer_and_input()
    layer.load_state_dict({name: value.clone() for name, value in layer.state_dict().items()})
    agree(run(x), layer(x))
    assert compilations(log) == 1


def test_a_write_by_the_kernel_is_seen(tmp_path):
    layer, run, x = layer_and_input()
    np.ones(WIDTH, np.float32).tofile(tmp_path / "row")
    with open(tmp_path / "row", "rb", buffering=0) as file:
        file.readinto(layer.weight.detach().numpy()[64])
    agree(run(x), layer(x))


def test_a_write_through_another_map_is_seen(tmp_path):
    np.ones((WIDTH, WIDTH), np.float32).tofile(tmp_path / "weight")
    with open(tmp_path / "weight", "r+b") as file:
        ours, theirs = [torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32) for _ in range(2)]
    layer, run, x = layer_and_input()
    layer.weight.data = ours.view(WIDTH, WIDTH)
    agree(run(x), layer(x))
    theirs[64 * WIDTH] = 5
    agree(run(x), layer(x))


def test_a_forked_child_sees_its_own_writes():
    layer, run, x = layer_and_input()
    if (child := os.fork()) == 0:
        try:
            layer.weight.data[64, 64] += 1
            os._exit(0 if torch.allclose(run(x), layer(x), atol=1e-4) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_each_graph_that_reads_a_weight_sees_its_change():
    layer, run, x = layer_and_input()
    other = compiled(lambda x: layer(x).relu())
    other(x)
    layer.weight.data[64] = 1
    agree(run(x), layer(x))
    agree(other(x), layer(x).relu())


def test_instances_of_one_class_each_keep_their_program(log):
    layers, x = [nn.Linear(WIDTH, WIDTH) for _ in range(5)], torch.ones(2, WIDTH)
    for layer in layers * 2:
        agree(compiled(layer)(x), layer(x))
    assert log.messages == ["compiling 2 ops, with 2 weights as constants"] * 5


@pytest.mark.parametrize("edit", ["through data", "new data"])
def test_a_weight_that_keeps_changing_becomes_an_input(edit, log):
    layer, run, x = layer_and_input()
    for _ in range(12):
        EDITS[edit](layer, None)
        gc.collect(0)
        agree(run(x), layer(x))
    assert compilations(log) <= 6
    assert log.messages[-1] == "compiling 2 ops, with 1 weights as constants"


def test_buffers_that_the_model_changes(log):
    ours, theirs = nn.BatchNorm1d(4), nn.BatchNorm1d(4)
    run = compiled(ours)
    for x in torch.randn(3, 8, 4):
        agree(run(x), theirs(x))
    agree(ours.state_dict(), theirs.state_dict())
    assert (compilations(log), left_to_eager(log)) == (1, [])


def test_threads_share_a_model():
    layer, run, _ = layer_and_input()
    inputs, results = [torch.randn(2, WIDTH) for _ in range(4)], {}
    work = torch.no_grad()(lambda at: results.update({at: run(inputs[at])}))
    threads = [threading.Thread(target=work, args=[at]) for at in range(4)]
    for step in [threading.Thread.start, threading.Thread.join]:
        list(map(step, threads))
    agree([results[at] for at in range(4)], [layer(x) for x in inputs])


def test_one_compilation_serves_all_sizes(log):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.Flatten(2))

    def function(x, count):
        y = model(x).softmax(-1)
        return y[..., 1:] * count + torch.arange(y.shape[-1] - 1) / x.shape[0], y.shape[-1]

    run = compiled(function, dynamic=True)
    for shape, count in [((2, 3, 16, 20), 5), ((5, 3, 23, 17), -7)]:
        x = torch.randn(shape)
        agree(run(x, count), function(x, count))
    assert (compilations(log), left_to_eager(log)) == (1, [])


def test_sizes_that_depend_on_data(log):
    run = compiled(function := lambda x: x[x > 0].exp().sum() + x.nonzero().shape[0])
    for x in [torch.randn(9), torch.zeros(9)]:
        agree(run(x), function(x))
    assert left_to_eager(log) == []


def test_an_op_that_rulec_lacks_runs_between_parts(log):
    check(lambda x: torch.special.airy_ai(x.t() + 1).t().sin() + x.exp(), torch.rand(3, 4))
    assert (compilations(log), left_to_eager(log)) == (2, ["left to eager PyTorch: aten.special_airy_ai.default"])


def test_pytorchs_fused_layers(log):
    layers = [
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=first).eval() for first in [False, True]
    ]
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    later = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def function(x):
        attended = layers[0].self_attn(x, x, x, key_padding_mask=padding)
        return attended, layers[0](x), layers[0](x, src_key_padding_mask=padding), layers[1](x, later)

    check(function, x)
    assert left_to_eager(log) == []


def test_autocast(log):
    with torch.autocast("cpu"):
        check(nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GroupNorm(2, 8)), torch.randn(2, 8), atol=0.05)
    assert left_to_eager(log) == []


def test_numbers_that_only_a_run_knows(log):
    run = compiled(function := lambda x, scale: x * x.sum().item() / scale, dynamic=True)
    for x, scale in [(torch.randn(3), 0.5), (torch.randn(4), -3.25)]:
        agree(run(x, scale), function(x, scale))
    assert left_to_eager(log) == []


def test_random_numbers_are_pytorchs():
    def function(x):
        return torch.rand_like(x.exp()) - 2 * torch.rand(3)

    results = []
    for run in [function, compiled(function)]:
        torch.manual_seed(1)
        results.append(run(torch.ones(3)))
    agree(*results)


def test_gradients():
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(6, 5), nn.LayerNorm(5))

    def loss(x):
        y = model(x).unsqueeze(1)
        return nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True).sin().sum()

    x, run = torch.randn(3, 2, 8, requires_grad=True), compiled(loss)
    for _ in range(2):
        with torch.enable_grad():
            found, expected = [torch.autograd.grad(it(x), [x, *model.parameters()]) for it in [run, loss]]
        agree(found, expected, atol=1e-3)
        for parameter, gradient in zip(model.parameters(), expected[1:], strict=True):
            parameter.data -= 0.01 * gradient


def test_results_have_eagers_strides_and_share_what_its_do():
    def function(x, counter):
        counter += 1
        y = x * 2
        return y, y[0], y.transpose(1, 2), x[1], x.clone()

    x, counter = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.zeros(())
    y, first, _, second, copy = results = compiled(function)(x, counter)
    agree(results, function(x, counter), check_stride=True)
    assert (first.data_ptr(), second.data_ptr(), counter.item()) == (y.data_ptr(), x[1].data_ptr(), 2)
    assert copy.data_ptr() != x.data_ptr()
    x.resize_(1000)


def test_inputs_with_gaps_and_repeats():
    check(torch.add, torch.randn(4, 6)[1:, ::2], torch.randn(3, 1).expand(3, 3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16, torch.float16, torch.float64])
def test_dtypes_are_promoted_as_in_pytorch(dtype, log):
    def function(x):
        return x + 1, x * 0.1, x / 4, x // 3, x > 2.5, x.sum(), x.sqrt(), (x > 1) + (x > 5), torch.cat([x, x > 1])

    check(function, torch.arange(9).to(dtype), rtol=None, atol=None, check_dtype=True)
    assert left_to_eager(log) == []


@pytest.mark.parametrize("index", [4, -1])
def test_bad_data_raises_pytorchs_error(index):
    with pytest.raises(IndexError):
        compiled(nn.Embedding(4, 2))(torch.tensor([index]))


def test_a_users_rule_applies(tmp_path):
    rules = tmp_path / "mine.rules"
    rules.write_text("use onnx\nlossy rule no_bias within 1e9 { MatMul(x, w) + (_: const) => MatMul(x, w) }")
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    agree(compiled(layer, options={"rules": [rules], "numerics": "lossy"})(x), x @ layer.weight.T)


def test_a_user_may_declare_an_op_that_rulec_lacks(tmp_path, log):
    rules = tmp_path / "mine.rules"
    rules.write_text("op aten.special_airy_ai(x: T) -> T { x + 1 }")
    agree(compiled(torch.special.airy_ai, options={"rules": [rules]})(torch.ones(2)), torch.full([2], 2.0))
    assert left_to_eager(log) == []


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"numeric": "exact"}, TypeError), ({"numerics": "any"}, rulec.ArgumentError), ({"rules": "no"}, rulec.Error)],
)
def test_a_wrong_option_is_an_error(options, kind):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed) as raised:
        compiled(torch.sin, options=options)(torch.ones(2))
    assert isinstance(raised.value.inner_exception, kind)
