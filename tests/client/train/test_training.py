"""Whole runs of training: the examples, ONNX files and checkpoints.

test_client_training.c has the library's calls one by one. `./dev training` compares with PyTorch.
"""

import gzip
import json
import re
import signal
import struct
import subprocess

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from support import find_program
from support.inference import parse_model, range_error
from tools.training.trainee import prepare, train


def test_xor_is_learnt(daemon):
    answers = re.findall(r"= (\S+)", daemon.run("xor").stdout)
    assert list(map(float, answers)) == pytest.approx([0, 1, 1, 0], abs=0.01)


def test_an_lstm_learns_a_text_that_needs_memory(daemon, tmp_path):
    line = "the cat that ate the rat\n"
    (tmp_path / "text").write_text(line * 40)
    sample = daemon.run("char-lstm", tmp_path / "text", 80).stdout
    assert sample.count(line) >= 8, sample


# Two layers, as `mlp` in trainee.c


@pytest.fixture(scope="module")
def task():
    """Initial weights, and the inputs and labels of ten batches."""
    random = np.random.default_rng(0)
    shapes = {"hidden.weight": (32, 20), "hidden.bias": 32, "out.weight": (10, 32), "out.bias": 10}
    weights = {n: random.normal(0, 0.2, shape).astype(np.float32) for n, shape in shapes.items()}
    y = random.integers(10, size=(10, 16))
    x = random.normal(size=(10, 20))[y] + random.normal(size=(*y.shape, 20))
    return weights, x.astype(np.float32), y


def train_by_hand(weights, batches, labels, frozen=()):
    w = {name: x.astype(np.float64) for name, x in weights.items()}
    velocities, losses = dict.fromkeys(w.keys() - set(frozen), 0), []
    for x, y in zip(batches, labels, strict=True):
        hidden = np.tanh(x @ w["hidden.weight"].T + w["hidden.bias"])
        odds = np.exp(hidden @ w["out.weight"].T + w["out.bias"])
        shares, wanted = odds / odds.sum(1, keepdims=True), np.eye(10)[y]
        losses.append(-np.log(shares[wanted == 1]).mean())
        outer = (shares - wanted) / len(y)
        inner = outer @ w["out.weight"] * (1 - hidden**2)
        gradients = {"hidden.weight": inner.T @ x, "hidden.bias": inner.sum(0)}
        gradients |= {"out.weight": outer.T @ hidden, "out.bias": outer.sum(0)}
        for name in velocities:
            velocities[name] = 0.9 * velocities[name] + gradients[name] + 0.01 * w[name]
            w[name] -= 0.1 * velocities[name]
    return losses, {name: w[name] for name in velocities}, velocities


# Each tolerance is a few units in the last place of its type.
@pytest.mark.parametrize(("kind", "tolerance"), [("f32", 1e-6), ("f16", 2**-9), ("bf16", 2**-6)])
def test_each_type_of_products_trains_f32_weights(daemon, task, tmp_path, kind, tolerance):
    prepare(tmp_path, *task)
    losses, weights, velocities = train_by_hand(*task)
    error = range_error(np.array(train(daemon, "mlp", tmp_path, kind)), np.array(losses))
    assert error < tolerance
    assert kind == "f32" or error > 1e-6, "the products were not narrowed"
    with safe_open(tmp_path / "end.safetensors", "np") as file:
        assert file.metadata() == {"network": "mlp"}
        assert file.get_tensor("cld.steps") == len(losses)
        for name, expected in weights.items():
            assert file.get_tensor(name).dtype == np.float32
            assert range_error(file.get_tensor(name), expected) < tolerance
            velocity = file.get_tensor(f"optimizer.velocity.{name}")
            assert range_error(velocity, velocities[name]) < tolerance


def test_chosen_initializers_of_an_onnx_file_are_trained(daemon, task, tmp_path):
    model = parse_model(
        """g (float[N, 20] x) => (float[N, 10] scores) {
            a = Gemm<transB=1>(x, "hidden.weight", "hidden.bias")
            b = Tanh(a)
            scores = Gemm<transB=1>(b, "out.weight", "out.bias") }"""
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in task[0].items())
    onnx.save(model, tmp_path / "model.onnx")
    prepare(tmp_path, None, *task[1:])
    losses, weights, _ = train_by_hand(*task, frozen=["hidden.bias"])
    assert train(daemon, "onnx", tmp_path, "f32") == pytest.approx(losses, abs=1e-5)
    saved = load_file(tmp_path / "end.safetensors")
    assert "hidden.bias" not in saved
    for name, expected in weights.items():
        assert range_error(saved[name], expected) < 1e-6


def with_entry(file, **changes):
    """Changes what the header says of out.bias."""
    (size,) = struct.unpack_from("<Q", file)
    header = json.loads(file[8 : 8 + size])
    header["out.bias"] |= changes
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + file[8 + size :]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda f: f[:-1], 'it is cut off: "out.weight" needs 1 more bytes'),
        (lambda f: f + b"\0", "its size is not what its header says"),
        (lambda f: b"PK\3\4" * 9, "it is not a safetensors file"),
        (lambda f: struct.pack("<Q", 2) + b"[]", "it is not a safetensors file"),
        (lambda f: with_entry(f, shape=[2, 5]), '"out.bias" is f32[2,5] there, and f32[10] in'),
        (lambda f: with_entry(f, dtype="F8_E5M2"), '"out.bias" is F8_E5M2 there'),
        (lambda f: with_entry(f, shape=[-10]), 'the description of "out.bias" is damaged'),
        (lambda f: with_entry(f, data_offsets=[0, 8]), 'the bytes of "out.bias" do not fit'),
        (lambda f: with_entry(f, data_offsets=[0, 40]), "its tensors overlap, or leave a gap"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(daemon, task, tmp_path, damage, reason):
    prepare(tmp_path, *task)
    start = tmp_path / "start.safetensors"
    start.write_bytes(damage(start.read_bytes()))
    result = daemon.run("trainee", "mlp", tmp_path, "f32", check=False)
    assert result.returncode == 1
    assert f"cannot restore start.safetensors: {reason}" in result.stderr


# train-cnn


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A small set in the form of Fashion-MNIST: noise, and a stripe whose place is the class."""
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for part, count in [("train", 5 * 64), ("t10k", 300)]:
        labels = random.integers(10, size=count, dtype=np.uint8)
        pixels = random.integers(100, size=(count, 28, 28), dtype=np.uint8)
        pixels[np.arange(count), 4 + 2 * labels] = 255
        for name, x in [("images", pixels), ("labels", labels)]:
            header = struct.pack(f">{1 + x.ndim}I", 0x800 + x.ndim, *x.shape)
            path = folder / f"{part}-{name}-idx{x.ndim}-ubyte.gz"
            path.write_bytes(gzip.compress(header + x.tobytes()))
    return folder


def test_stopping_and_resuming_gives_the_same_weights(daemon, start_daemon, images, tmp_path):
    flags = ["--data", images, "--epochs", 6, "--deterministic", "--checkpoint"]
    whole, parted = tmp_path / "whole", tmp_path / "parted"
    last_line = daemon.run("train-cnn", *flags, whole).stdout
    assert float(re.fullmatch(r"test accuracy (\d\.\d{3})\n", last_line)[1]) > 0.9

    daemon.run("train-cnn", *flags, parted, "--stop-at", 7)
    assert load_file(parted)["cld.steps"] == 7
    resumed = start_daemon().run("train-cnn", *flags, parted)
    assert "at step 7" in resumed.stderr
    assert resumed.stdout == last_line
    assert parted.read_bytes() == whole.read_bytes()


def test_an_interrupt_saves_the_steps_so_far(daemon, images, tmp_path):
    flags = ["--data", images, "--epochs", 10**6, "--checkpoint", tmp_path / "model"]
    daemon.run("train-cnn", *flags, "--stop-at", 1)
    command = [find_program("train-cnn"), *map(str, flags)]
    with subprocess.Popen(command, env=daemon.env, stderr=subprocess.PIPE, text=True) as client:
        assert "resuming" in client.stderr.readline()
        client.send_signal(signal.SIGINT)
        step = re.search(r"step (\d+) of", client.stderr.read())[1]
    assert client.returncode == 128 + signal.SIGINT
    assert load_file(tmp_path / "model")["cld.steps"] == int(step) > 1


def test_another_networks_checkpoint_is_left_as_it_is(daemon, images, tmp_path):
    path = tmp_path / "model"
    save_file({"conv1.weight": np.ones((16, 1, 3, 3), np.float32)}, path)
    before = path.read_bytes()
    result = daemon.run("train-cnn", "--data", images, "--checkpoint", path, check=False)
    assert result.returncode == 1
    assert f'{path}: "conv1.weight" is f32[16,1,3,3] there, and f32[32,1,3,3]' in result.stderr
    assert path.read_bytes() == before
