"""Runs random layers of odd sizes on cld, and compares each result with ONNX Runtime's."""

import argparse
import copy
import itertools
import sys
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support import ROOT, Daemon
from support.inference import BFLOAT16, Array, range_error, run_model
from support.named import WIRE_TYPES, array_of, open_name, publish, run_of, together
from support.wire import Connection
from tools.sweep import layers, networks, quantized
from tools.sweep.case import Case, Dice, Feeds

FAMILIES: dict[str, Callable[[Dice], Case]] = {
    "product": layers.product,
    "convolution": layers.convolution,
    "attention": layers.attention,
    "recurrence": layers.recurrence,
    "reduction": layers.reduction,
    "decoder": networks.decoder,
    "bottleneck": networks.bottleneck,
    "int8": quantized.int8,
    "blocks": quantized.blocks,
}
F32 = np.dtype(np.float32)
# The type of a model's floats, the program's precision, and the error allowed, by range_error.
MODES: dict[str, tuple[np.dtype, str, float]] = {
    "f32": (F32, "f32", 1e-5),
    "narrowed": (F32, "f16", 4e-3),
    "f16": (np.dtype(np.float16), "f32", 4e-3),
    "bf16": (BFLOAT16, "f32", 3e-2),
}
BATCH, LARGEST_IN_BATCH = 3, 1 << 15  # Jobs, and the bytes of a result that travels in a message.
FREEZING = threading.Lock()  # `together` stops the worker, and another case would let it go on.


def case_number(family: str, seed: int, scale: float) -> Case:
    return FAMILIES[family](Dice([seed, zlib.crc32(family.encode())], scale))


def retyped(model: onnx.ModelProto, old: np.dtype, new: np.dtype) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    old_code, new_code = map(onnx.helper.np_dtype_to_tensor_dtype, (old, new))
    for port in [*model.graph.input, *model.graph.output]:
        if port.type.tensor_type.elem_type == old_code:
            port.type.tensor_type.elem_type = new_code
    for constant in model.graph.initializer:
        if constant.data_type == old_code:
            array = onnx.numpy_helper.to_array(constant).astype(new)
            constant.CopyFrom(onnx.numpy_helper.from_array(array, constant.name))
    return model


def with_floats_as(feeds: Feeds, old: np.dtype, new: np.dtype) -> Feeds:
    return {name: x.astype(new) if x.dtype == old else x for name, x in feeds.items()}


def judge_of(case: Case, floats: np.dtype) -> Callable[[Feeds], Array]:
    """ONNX Runtime in f32, on numbers that are rounded to `floats`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if case.may_saturate:
        options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    model = retyped(retyped(case.judged or case.model, F32, floats), floats, F32)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feeds: np.asarray(session.run(None, with_floats_as(feeds, floats, F32))[0])


def compare(actual: Array, expected: Array, tolerance: float, rounds: bool) -> None:
    error = range_error(actual, expected)
    wrong = ~(abs(actual.astype(float) - expected) <= tolerance * max(abs(expected).max(), 1e-30))
    is_rounding = rounds and error < 0.02 and wrong.sum() <= 2 + wrong.size / 50
    if not (error <= tolerance or is_rounding):
        first = np.argwhere(wrong)[0].tolist()
        raise AssertionError(f"off by {error:.1e}, in {wrong.sum()} of {wrong.size} from {first}")


def run_as_batch(daemon: Daemon, case: Case, jobs: list[Feeds], flags: list[str]) -> list[Array]:
    """No job waits for a batch's plan, so the jobs are repeated until they join, or for a while."""
    name = f"case-{time.monotonic_ns()}"
    publish(daemon, name, case.model, *flags)
    with Connection(daemon.socket) as client:
        open_name(client, 1, name)
        for _ in range(40):
            with FREEZING:
                done = together([(client, run_of(1, **feeds)) for feeds in jobs])
            if done[0].batch_size > 1:
                break
            time.sleep(0.1)
    daemon.cldctl("unload", name)
    return [array_of(job) for job in done]


def check(daemon: Daemon, case: Case, mode: str, batches: bool) -> None:
    floats, precision, tolerance = MODES[mode]
    flags = ["--precision", precision, "--matmul", "native"]
    feeds, judge = with_floats_as(case.feeds, F32, floats), judge_of(case, floats)
    expected, logged = judge(feeds), len(daemon.log)
    actual = run_model(daemon, retyped(case.model, F32, floats), feeds, *flags)[0]
    compare(actual, expected, tolerance, case.rounds)
    # A template that fails its self-test gives way to another, and so spoils no result.
    assert "self-test" not in daemon.log[logged:], daemon.log[logged:]

    fits = expected.nbytes <= LARGEST_IN_BATCH and all(
        x.dtype in WIRE_TYPES for x in feeds.values()
    )
    if batches and fits:
        first, x = next(iter(feeds.items()))
        jobs = [feeds | {first: np.roll(x, i) / (1 + i)} for i in range(BATCH)]
        for job, y in zip(jobs, run_as_batch(daemon, case, jobs, flags), strict=True):
            compare(y, judge(job), tolerance, case.rounds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=MODES)
    parser.add_argument("--seed", type=int, default=0, help="of the first case of each family")
    parser.add_argument("--count", type=int, default=20, help="cases of each family")
    parser.add_argument("--scale", type=float, default=1, help="of the largest sizes")
    parser.add_argument("--jobs", type=int, default=1, help="cases at a time")
    parser.add_argument("--batches", action="store_true", help="also run small cases as batches")
    parser.add_argument("--config", default="interpreter = never", help="the daemon's settings")
    parser.add_argument("--cache-dir", type=Path, default=ROOT / "build" / "test-cache")
    parser.add_argument("--verbose", action="store_true", help="also name the cases that pass")
    return parser.parse_args()


def is_right(daemon: Daemon, options: argparse.Namespace, family: str, seed: int) -> bool:
    case = case_number(family, seed, options.scale)
    modes = [mode for mode in options.modes if MODES[mode][0] == F32 or not case.rounds] or ["f32"]
    mode, verdict = modes[seed % len(modes)], "right"
    try:
        check(daemon, case, mode, options.batches)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        verdict = f"WRONG, {error}"
    if options.verbose or verdict != "right":
        print(f"{family} {seed} in {mode}: {verdict}: {case.summary}\n", end="", flush=True)
    return verdict == "right"


def main() -> None:
    options = parse_arguments()
    cases = itertools.product(range(options.seed, options.seed + options.count), options.families)
    with (
        Daemon(config=options.config, cache_dir=options.cache_dir) as daemon,
        ThreadPoolExecutor(options.jobs) as clients,
    ):
        verdicts = list(clients.map(lambda at: is_right(daemon, options, at[1], at[0]), cases))
    print(f"{verdicts.count(False)} of {len(verdicts)} cases are wrong")
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
