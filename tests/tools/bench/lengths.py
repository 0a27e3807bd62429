"""What a length of sequence costs the first time that it is met, beside ONNX Runtime."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx

from support.inference import Array
from support.named import numbers, with_weights
from tools.bench.timing import Bench, Row, check, median_seconds, take_turns
from tools.binding.staging import stage

FEATURES, SIZE, LAYERS = 224, 112, 9
LENGTHS_EACH_ROUND = 15
WARM_LENGTH = 100

Run = Callable[[Array], list[Array]]


def recurrent_layers() -> onnx.ModelProto:
    """Bidirectional GRUs, as many and as large as in a model that restores Arabic's vowels."""
    layer = """h{0} = GRU<direction = "bidirectional", hidden_size = {2}, linear_before_reset = 1>(
        x{0}, w{0}, r{0})  t{0} = Transpose<perm = [0, 2, 1, 3]>(h{0})  x{1} = Reshape(t{0}, s)"""
    nodes = "\n".join(layer.format(n, n + 1, SIZE) for n in range(LAYERS))
    weights = {
        f"{name}{n}": numbers(2, 3 * SIZE, columns, seed=n) / 8
        for n in range(LAYERS)
        for name, columns in [("w", FEATURES), ("r", SIZE)]
    }
    ports = f"(float[n, 1, {FEATURES}] x0) => (float[n, 1, {FEATURES}] x{LAYERS})"
    return with_weights(f"g {ports} <int64[3] s = {{0, 0, -1}}> {{ {nodes} }}", **weights)


def scanned_layer() -> onnx.ModelProto:
    """A plain recurrent layer, spelled out as a Scan."""
    row, rows = f"float[1, {FEATURES}]", f"float[n, 1, {FEATURES}]"
    text = f"""g ({rows} x0) => ({rows} y) {{
        last, y = Scan(first, x0) <num_scan_inputs = 1, body = step ({row} h, {row} x)
            => ({row} next, {row} copy) {{
            p = MatMul(h, r)  s = Add(p, x)  next = Tanh(s)  copy = Identity(next) }}> }}"""
    return with_weights(text, first=numbers(1, FEATURES), r=numbers(FEATURES, FEATURES) / 16)


def new_length_timer(run: Run) -> Callable[[], float]:
    """Each call takes lengths that the calls before it did not, in an order that hides the next."""
    lengths = iter(np.random.default_rng(0).permutation(range(WARM_LENGTH + 1, 2 * WARM_LENGTH)))

    def seconds(x: Array) -> float:
        start = time.perf_counter()
        run(x)
        return time.perf_counter() - start

    return lambda: statistics.median(
        seconds(numbers(n, 1, FEATURES)) for n in itertools.islice(lengths, LENGTHS_EACH_ROUND)
    )


def length_rows(bench: Bench, make_model: Callable[[], onnx.ModelProto]) -> list[Row]:
    stage()
    import cld
    from tools.models.judge import open_session

    def run_in(session: cld.InferenceSession) -> Run:
        return lambda x: session.run(None, {"x0": x})

    model = bench.folder / "sequence.onnx"
    onnx.save(make_model(), model)
    ours = run_in(cld.InferenceSession(cld.Client(bench.daemon.socket).load(model)))
    theirs = run_in(open_session(model))
    x = numbers(WARM_LENGTH, 1, FEATURES)
    check(ours(x)[0], theirs(x)[0], 1e-4)
    new = take_turns(new_length_timer(ours), new_length_timer(theirs))
    warm = take_turns(
        *(partial(median_seconds, partial(run, x), bench.seconds / 2) for run in (ours, theirs))
    )
    return [Row("ONNX Runtime", *new), Row("the same, warm", *warm)]
