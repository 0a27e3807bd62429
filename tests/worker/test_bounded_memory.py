"""A worker's memory and files level off, however many programs and sizes it meets."""

import itertools
import re
import time
from pathlib import Path

import numpy as np
import pytest

from support import wait_until
from support.inference import parse_model, run_model
from support.named import array_of, open_name, publish, run_of
from support.serving import ready_worker
from support.wire import Connection

MIB = 1 << 20
UNUSED_KERNELS_KEPT = 32
FUNCTIONS = {"Abs": np.abs, "Ceil": np.ceil, "Floor": np.floor, "Neg": np.negative, "Sign": np.sign}


def many_kernels(count):
    """A model whose outputs have a kernel each, its inputs, and the right outputs."""
    chains = list(itertools.product(FUNCTIONS, repeat=3))[:count]
    inputs, outputs, nodes = {}, [], []
    for n, (a, b, c) in enumerate(chains):
        x = inputs[f"x{n}"] = np.float32([-1.5, -0.5, 0.5, 2.5])
        nodes.append(f"a{n} = {a}(x{n})  b{n} = {b}(a{n})  y{n} = {c}(b{n})")
        outputs.append(FUNCTIONS[c](FUNCTIONS[b](FUNCTIONS[a](x))))
    ports = [", ".join(f"float[4] {name}{n}" for n in range(count)) for name in "xy"]
    return parse_model(f"g ({ports[0]}) => ({ports[1]}) {{ {' '.join(nodes)} }}"), inputs, outputs


@pytest.mark.usefixtures("needs_pocl")
def test_kernels_of_dropped_programs_are_unloaded_with_their_files(start_daemon, tmp_path):
    daemon = start_daemon(
        config="keep_warm = 0\ninterpreter = never", env={"TMPDIR": str(tmp_path)}
    )
    surplus = 4
    model, inputs, outputs = many_kernels(UNUSED_KERNELS_KEPT + surplus)
    with Connection(daemon.socket) as client:
        maps = Path(f"/proc/{ready_worker(client).pid}/maps")
    (scratch,) = tmp_path.glob("cld-scratch-*")

    def mapped_and_on_disk():
        mapped = set(re.findall(r"/loaded/(\d+)/", maps.read_text()))
        return len(mapped), len(list((scratch / "loaded").iterdir()))

    for _ in range(2):
        np.testing.assert_array_equal(run_model(daemon, model, inputs), outputs)
        wait_until(lambda: mapped_and_on_disk() == (UNUSED_KERNELS_KEPT,) * 2, "the unloading")
    (worker,) = daemon.status()["workers"]
    assert worker["compilations"] + worker["cache_loads"] == len(outputs) + surplus


def test_plans_whose_constants_depend_on_their_shapes_are_bounded_in_bytes(start_daemon):
    """Each size has a table of its own, of about 4 MiB."""
    model = """g (float[N] x) => (float[] y)
        <int64[1] width = {1024}, int64 zero = {0}, int64 one = {1}> {
        rows = Shape(x)  shape = Concat<axis = 0>(rows, width)
        size = ReduceProd<keepdims = 0>(shape)
        all = Range(zero, size, one)  real = Cast<to = 1>(all)  sums = CumSum(real, zero)
        table = Reshape(sums, shape)  scaled = MatMul(x, table)  y = ReduceMin(scaled) }"""
    daemon = start_daemon(config="interpreter = never")  # Provisional plans would be counted too.
    publish(daemon, "tables", model)
    with Connection(daemon.socket) as client:
        open_name(client, 1, "tables")

        def run(size):
            assert array_of(client.job(**run_of(x=np.zeros(size, np.float32)))).item() == 0
            return ready_worker(client).counters

        sizes = range(1024, 1144, 2)
        held = [run(size).memory for size in sizes]
        assert held[8] > 32 * MIB
        assert max(held) < 128 * MIB
        plans = ready_worker(client).counters.plans
        assert run(sizes[-8]).plans == plans
        assert run(sizes[0]).plans == plans + 1


@pytest.mark.usefixtures("needs_pocl")
def test_spare_blocks_of_sizes_that_have_passed_go_back_to_the_host(start_daemon):
    daemon = start_daemon()
    with Connection(daemon.socket) as client:

        def use_block(mebibytes):
            client.new_tensor(1, count=mebibytes * MIB // 4)
            client.new_tensor(2, count=mebibytes * MIB // 4)
            done = client.job(copy={"source": {"tensor": 1}, "target": {"tensor": 2}})
            assert done.status == 0, done.message
            client.send(release=[1, 2])
            return ready_worker(client).counters.memory

        assert use_block(64) >= 128 * MIB
        time.sleep(1.1)  # After a second, a spare block is stale.
        assert use_block(1) < 80 * MIB
