"""Models that are loaded under a name, and then driven through the protocol with NumPy arrays."""

import os
import tempfile
from typing import Any

import numpy as np
import onnx

from support import Daemon, wait_until
from support.inference import Array, parse_model
from support.processes import frozen
from support.serving import completions, ready_worker
from support.wire import Connection, Fields, memfd, status_of

WIRE_TYPES = {np.dtype(np.float32): 1, np.dtype(np.uint8): 2, np.dtype(np.int64): 7}
ARRAY_TYPES = {number: dtype for dtype, number in WIRE_TYPES.items()}


LINKS = 4000
ENDLESS = (
    "g (float[1] x) => (float[] y) <int64[2] size = {1024, 1024}> { m0 = Expand(x, size)\n"
    + "\n".join(f"m{i + 1} = MatMul(m{i}, m0)" for i in range(LINKS))
    + f"\ny = ReduceMax(m{LINKS}) }}"
)
"""A model that keeps a CPU busy for many seconds."""

ZERO = np.zeros(1, np.float32)


def with_weights(text: str, **weights: Array) -> onnx.ModelProto:
    model = parse_model(text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in weights.items()
    )
    return model


def numbers(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def with_file(daemon, command, model, *flags, **options):
    """Runs cldctl on a model, or on its text."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(parse_model(model) if isinstance(model, str) else model, file.name)
        return daemon.cldctl(command, file.name, *flags, **options)


def publish(
    daemon: Daemon, name: str, model: onnx.ModelProto | str, *flags: str, **options: Any
) -> Any:
    return with_file(daemon, "load", model, "--name", name, *flags, **options)


def open_name(client: Connection, handle: int, name: str, **fields: Any) -> Any:
    client.send(load={"handle": handle, "name": name, **fields})
    return client.receive("loaded")


def described(name, x):
    return {"name": name, "type": WIRE_TYPES[x.dtype], "dims": x.shape}


def run_of(program: int = 1, **feeds: Array) -> Fields:
    inputs = [{**described(name, x), "data": x.tobytes()} for name, x in feeds.items()]
    return {"run": {"program": program, "inputs": inputs}}


def share_array(client, handle, x):
    """Shares a copy of x. Returns its region, and a descriptor through which to read it."""
    fd = memfd(x.tobytes())
    client.share(handle, os.dup(fd), x.nbytes)
    return {"shared": handle, "size": x.nbytes}, fd


def array_of(completion: Any, index: int = 0) -> Array:
    assert status_of(completion) == "OK", completion.message
    output = completion.outputs[index]
    return np.frombuffer(output.data, ARRAY_TYPES[output.type]).reshape(output.dims)


def together(jobs: list[tuple[Connection, Fields]], device: int = 0) -> list[Any]:
    """Runs pairs of a client and a job so that the worker finds them all waiting at once.

    Returns their Completions, in the order of the pairs.
    """
    clients = list(dict.fromkeys(client for client, _ in jobs))
    with frozen(ready_worker(clients[0], device).pid):
        for handle, (client, job) in enumerate(jobs, 100):
            client.send(submit={"handle": handle, **job})
            client.report()
    done = {}
    for client in clients:
        own = completions(client, sum(other is client for other, _ in jobs))
        client.send(release=own)
        done |= own
    return [done[handle] for handle in sorted(done)]


def as_one_batch(jobs):
    """Repeats `together` until the jobs run as one batch, whose plan must first be built."""

    def attempt():
        done = together(jobs)
        return done if all(job.batch_size == len(jobs) for job in done) else None

    return wait_until(attempt, "the jobs to run as one")
