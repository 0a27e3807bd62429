"""Runs ONNX's operator cases through a private daemon, with their inputs fed at run time.

A case is a folder with model.onnx and test_data_set_*/{input,output}_*.pb. The exit status is 1 if
a case gives a wrong result or breaks something, and with --sample also if one is refused.
"""

import argparse
import collections
import enum
import fnmatch
import os
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from support import Daemon, DaemonError
from support.inference import Array, RefusedError, assert_agrees, run_model

Runner = Callable[[onnx.ModelProto, dict[str, Array]], list[Array]]

SAMPLE = Path(__file__).with_name("sample.txt")

NUMPY_RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
"""The cases whose stored outputs are draws from NumPy's generator."""

FAULTY = re.compile(r"test_dft_inverse(_opset19)?$")
"""The cases that store 1.9e-7, a rounding error of NumPy's, for an exact 0. They allow 1e-7."""

OUTDATED = re.compile(r"test_resize_downsample_scales_(linear|cubic)_align_corners$")
"""The cases that ONNX 1.22 stores with align_corners applied to the length before rounding."""

DRAWS = 4000
STANDARD_ERRORS = 6  # Chance exceeds this bound twice in a billion comparisons.


class Verdict(enum.Enum):
    PASS = "pass"
    RANDOM = "pass by distribution"
    EXACT = "right where the case is not"
    REFUSED = "refused"
    WRONG = "wrong"
    BROKEN = "broken"


def read_arrays(data_set: Path, role: str, ports: list[onnx.ValueInfoProto]) -> dict[str, Array]:
    """The arrays that a .npy file can hold. A model that needs others is for cld to refuse."""
    arrays = {}
    for i, port in enumerate(ports):
        path = data_set / f"{role}_{i}.pb"
        if port.type.HasField("tensor_type") and path.exists():
            array = onnx.numpy_helper.to_array(onnx.load_tensor(path))
            if array.dtype.kind != "O":
                arrays[port.name] = array
    return arrays


def check_values(
    run: Runner, model: onnx.ModelProto, inputs: dict[str, Array], expected: list[Array]
) -> None:
    for actual, wanted in zip(run(model, inputs), expected, strict=True):
        assert_agrees(actual, wanted)


def check_against_reference(
    run: Runner, model: onnx.ModelProto, inputs: dict[str, Array], expected: list[Array]
) -> None:
    """Takes the expected values from ONNX's reference evaluator in f64, with the same tolerance."""
    wide = {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in inputs.items()}
    exact = ReferenceEvaluator(model).run(None, wide)
    check_values(
        run,
        model,
        inputs,
        [np.asarray(y, stored.dtype) for y, stored in zip(exact, expected, strict=True)],
    )


def check_distribution(
    run: Runner, model: onnx.ModelProto, inputs: dict[str, Array], expected: list[Array]
) -> None:
    """Repeats the first input many times over, for cld and for ONNX's reference evaluator.

    Each output element must have the same mean and mean square in both, as far as chance allows.
    """
    for port in [model.graph.input[0], *model.graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = "repeated"
    first = model.graph.input[0].name
    inputs = {**inputs, first: np.concatenate([inputs[first]] * DRAWS)}
    references = ReferenceEvaluator(model).run(None, inputs)
    outputs = run(model, inputs)
    for actual, reference, stored in zip(outputs, references, expected, strict=True):
        actual = actual.reshape(DRAWS, -1, *actual.shape[1:])
        assert_agrees(np.zeros_like(actual[0]), np.zeros_like(stored))
        for power in [1, 2]:
            ours = actual.astype(np.float64) ** power
            theirs = np.asarray(reference, np.float64).reshape(ours.shape) ** power
            error = np.sqrt((ours.var(0) + theirs.var(0)) / DRAWS)
            if not np.all(abs(ours.mean(0) - theirs.mean(0)) <= STANDARD_ERRORS * error):
                raise AssertionError(f"moment {power} differs from the reference's")


def judge(run: Runner, case: Path) -> tuple[Verdict, str]:
    """The verdict, and its reason."""
    check, verdict, reason = check_values, Verdict.PASS, ""
    if NUMPY_RANDOM.match(case.name):
        check, verdict = check_distribution, Verdict.RANDOM
        reason = "its stored output depends on NumPy's random generator"
    if FAULTY.match(case.name):
        check, verdict = check_against_reference, Verdict.EXACT
        reason = "its stored output is further from the exact one than the tolerance"
    if OUTDATED.match(case.name):
        check, verdict = check_against_reference, Verdict.EXACT
        reason = "its stored output follows a rule that ONNX has since changed"
    model = onnx.load(case / "model.onnx")
    constants = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in constants]
    data_sets = sorted(case.glob("test_data_set_*"))
    if not data_sets:
        return Verdict.BROKEN, "the case has no data"
    try:
        for data_set in data_sets:
            stored = read_arrays(data_set, "output", list(model.graph.output))
            expected = [stored[port.name] for port in model.graph.output if port.name in stored]
            check(run, model, read_arrays(data_set, "input", ports), expected)
    except RefusedError as error:
        return Verdict.REFUSED, str(error)
    except (AssertionError, ValueError) as error:
        return Verdict.WRONG, " ".join(str(error).split())[:400]
    except (DaemonError, subprocess.TimeoutExpired) as error:
        return Verdict.BROKEN, str(error)
    return verdict, reason


def choose_cases(options: argparse.Namespace) -> list[str]:
    names = sorted(path.parent.name for path in options.folder.glob("*/model.onnx"))
    if not names:
        sys.exit(f"{options.folder} has no folder with a model.onnx")
    plain = options.folder / "PLAIN.txt"
    if plain.exists() and not options.all:
        names = sorted(set(names) & set(plain.read_text().split()))
    chosen = set()
    for pattern in options.patterns + (SAMPLE.read_text().split() if options.sample else []):
        matches = fnmatch.filter(names, pattern) + fnmatch.filter(names, f"test_{pattern}")
        if not matches:
            sys.exit(f"no case matches {pattern}")
        chosen.update(matches)
    return sorted(chosen) or names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev conformance", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="the folder of cases")
    add("patterns", nargs="*", help="names or shell patterns; test_ can be left off")
    add("--all", action="store_true", help="include the cases that PLAIN.txt leaves out")
    add("--sample", action="store_true", help="the fixed sample, all of which must pass")
    add("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="cases at a time")
    add("--cache-dir", type=Path, help="keep compiled kernels here; by default start cold")
    add("--config", type=Path, help="a configuration file for the daemon")
    add("--device", help="the device to require, as for cldctl")
    add("--verbose", action="store_true", help="name the cases that pass too")
    options = parser.parse_intermixed_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def main() -> bool:
    options = parse_arguments()
    names = choose_cases(options)
    config = options.config.read_text() if options.config else "interpreter = never"
    flags = ["--device", options.device] if options.device else []
    tally: collections.Counter[Verdict] = collections.Counter()
    with (
        Daemon(config=config, cache_dir=options.cache_dir) as daemon,
        ThreadPoolExecutor(options.jobs) as pool,
    ):

        def run(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Array]:
            return run_model(daemon, model, inputs, *flags)

        results = pool.map(lambda name: judge(run, options.folder / name), names)
        for name, (verdict, reason) in zip(names, results, strict=True):
            tally[verdict] += 1
            if reason or options.verbose:
                print(f"{name}: {verdict.value}{reason and ': '}{reason}", flush=True)
        passed = tally[Verdict.PASS] + tally[Verdict.RANDOM]
        counts = ", ".join(f"{tally[verdict]} {verdict.value}" for verdict in Verdict)
        print(f"{passed} of {len(names)} cases pass ({passed / len(names):.1%}): {counts}")
        if "another starts" in daemon.log:
            raise DaemonError(f"a worker died:\n{daemon.log}")
    return passed + (0 if options.sample else tally[Verdict.REFUSED] + tally[Verdict.EXACT]) == len(
        names
    )


if __name__ == "__main__":
    try:
        sys.exit(not main())
    except (DaemonError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
