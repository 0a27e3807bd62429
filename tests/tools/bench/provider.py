"""What ONNX Runtime and its execution provider add to a run of libcld."""

from functools import partial

import numpy as np
import onnx
import onnxruntime

from support import build_folder
from support.inference import parse_model
from tools.bench.timing import (
    MANY_ROUNDS,
    Bench,
    Figures,
    check,
    median_seconds,
    model_seconds,
    take_turns,
)

NAME = "CldExecutionProvider"
SIZES = {"1 KiB": 256, "1 MiB": 256 << 10}


def overhead_figures(bench: Bench) -> list[Figures]:
    """A session in Python beside `cldctl bench`, which leaves its results unread in shared memory.

    The added time therefore includes Python, ONNX Runtime and a copy of the output. `runtime_us`
    is what those three take with no provider, on a model that only copies its input.
    """
    library = build_folder() / "lib" / "libonnxruntime_ep_cld.so"
    onnxruntime.register_execution_provider_library(NAME, str(library))
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices, {"socket": str(bench.daemon.socket)})
    model = bench.folder / "provider.onnx"
    onnx.save(parse_model("g (float[N] x) => (float[N] y) { y = Add(x, x) }"), model)
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    copier = onnxruntime.InferenceSession(
        parse_model("g (float[N] x) => (float[N] y) { y = Identity(x) }").SerializeToString(),
        providers=["CPUExecutionProvider"],
    )

    figures = []
    for subject, count in SIZES.items():
        feeds = {"x": np.arange(count, dtype=np.float32)}
        check(session.run(None, feeds)[0], 2 * feeds["x"], 0)
        provider, libcld, runtime = take_turns(
            partial(median_seconds, partial(session.run, None, feeds), bench.seconds / 4),
            partial(model_seconds, bench.daemon, model, feeds, bench.seconds / 4),
            partial(median_seconds, partial(copier.run, None, feeds), bench.seconds / 16),
            count=MANY_ROUNDS,
        )
        times = {"provider_us": provider, "libcld_us": libcld, "added_us": provider - libcld}
        times["runtime_us"] = runtime
        figures.append(Figures(subject, **{key: 1e3 * ms for key, ms in times.items()}))
    return figures
