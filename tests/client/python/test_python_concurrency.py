"""Python's threads, futures, asyncio, signals and forks."""

import asyncio
import concurrent.futures
import contextlib
import os
import signal
import threading

import numpy as np
import onnx
import pytest
from python_package import X, cld, connect, doubler, in_children, worker_of

from support import wait_until
from support.daemon import PATIENCE
from support.inference import assert_agrees, parse_model
from support.named import ENDLESS, ZERO
from support.processes import frozen

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def program(daemon):
    program = doubler(connect(daemon))
    program.run({"x": X})
    return program


@pytest.fixture
def endless(program, tmp_path):
    """A job that holds back those that wait for it, until it is cancelled."""
    onnx.save(parse_model(ENDLESS), tmp_path / "endless.onnx")
    job = program.client.load(tmp_path / "endless.onnx").submit({"x": ZERO}, priority="low")
    yield job
    job.cancel()
    wait_until(job.done, "the job to stop")


@contextlib.contextmanager
def interrupted():
    """A second thread raises SIGINT in itself, which it can only if the wait releases the GIL."""
    # A shell starts its background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def test_threads_share_a_program(program):
    def work(index):
        for turn in range(150):
            x = X + 1000 * index + turn
            if turn % 3 == 0:
                outputs = program.run({"x": x})
            else:
                job = program.submit({"x": x})
                future = job.future()
                outputs = job.result() if turn % 3 == 1 else future.result(PATIENCE)
                assert future.result(PATIENCE) is not None
            assert (outputs["y"] == 2 * x).all()

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_threads_share_a_graph(daemon):
    graph = connect(daemon).graph()
    x = graph.input("x")

    def work(index):
        value = x
        for _ in range(100):
            value = graph.op("Transpose", value, perm=[1, 0] if index % 2 else [0, 1])
        graph.output(str(index), graph.op("Transpose", value, perm=[index % 2, 1 - index % 2]))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for name, y in graph.load().run({"x": X}).items():
        assert_agrees(y, X.T if int(name) % 2 else X)


def test_a_job_can_be_polled_ordered_and_cancelled(program, endless):
    x = X.copy()
    free, held = program.submit({"x": x}), program.submit({"x": X}, after=[endless])
    x[:] = 0
    assert_agrees(free.result()["y"], 2 * X)
    with pytest.raises(cld.DeadlineError):
        program.run({"x": X}, after=[endless], deadline=0.01)
    with pytest.raises(TimeoutError):
        held.result(0.01)
    assert (free.done(), held.done()) == (True, False)
    endless.cancel()
    for job in endless, held:
        with pytest.raises(cld.CancelledError):
            job.result(PATIENCE)


def test_futures(program):
    futures = {program.submit({"x": X + n}).future(): n for n in range(200)}
    for future in concurrent.futures.as_completed(futures, PATIENCE):
        assert_agrees(future.result()["y"], 2 * (X + futures[future]))
    failed = program.submit({"z": X})
    assert isinstance(failed.future().exception(PATIENCE), cld.InvalidError)
    assert isinstance(failed.future().exception(0), cld.InvalidError)
    wait_until(
        lambda: "cld-futures" not in [thread.name for thread in threading.enumerate()],
        "the idle thread to end",
    )


def test_asyncio(program, endless):
    async def main():
        results = await asyncio.gather(*(program.submit({"x": X + n}) for n in range(50)))
        for n, outputs in enumerate(results):
            assert_agrees(outputs["y"], 2 * (X + n))
        with pytest.raises(cld.InvalidError):
            await program.submit({})

        # The loop goes on while a job cannot, and giving up on that job cancels it.
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(endless, 0.01)
        with pytest.raises(cld.CancelledError):
            await endless

    asyncio.run(main())


@pytest.mark.parametrize("waiting", ["run", "result", "connect", "load"])
def test_ctrl_c_ends_a_wait_in_which_other_threads_run(program, daemon, waiting):
    wait = {
        "run": lambda: program.run({"x": X}),
        "result": lambda: program.submit({"x": X}).result(),
        "connect": lambda: connect(daemon),
        "load": lambda: doubler(program.client),
    }[waiting]
    with frozen(daemon.pid), interrupted():
        wait()
    assert_agrees(program.run({"x": X})["y"], 2 * X)


def test_ctrl_c_cancels_a_run(program, endless):
    tensor = program.client.zeros(X.shape)
    with interrupted():
        program.run({"x": X}, {"y": tensor}, after=[endless])
    # Had the run not been cancelled, this read would wait behind it.
    assert_agrees(tensor.submit_read().result(PATIENCE), 0 * X)


def test_forks_beside_busy_threads(program):
    stop, large = threading.Event(), np.ones(40000, np.float32)

    def keep_busy():
        while not stop.is_set():
            assert (program.submit({"x": large}).future().result(PATIENCE)["y"] == 2).all()

    def work(index):
        later = program.submit({"x": X + index}).future().result(PATIENCE)["y"]
        return np.unique(program.run({"x": large * index})["y"]).tolist(), later

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy) for _ in range(2)]
        try:
            outcomes = in_children(work, 8)
        finally:
            stop.set()
        assert [future.result() for future in busy] == [None, None]
    for index, (distinct, later) in enumerate(outcomes):
        assert distinct == [2 * index]
        assert_agrees(later, 2 * (X + index))


def test_tensors_and_jobs_stay_with_the_parent(program, daemon):
    tensor = program.client.tensor(X)
    with frozen(worker_of(daemon)):
        job = program.submit({"x": tensor})
        future = job.future()
        lost = in_children(lambda _: job.result()) + in_children(lambda _: tensor.read())
    assert [type(error) for error in lost] == [cld.DisconnectedError] * 2
    assert_agrees(future.result(PATIENCE)["y"], 2 * X)
    assert_agrees(tensor.read(), X)


def test_a_program_outlives_its_daemon(start_daemon, tmp_path):
    first = start_daemon(socket_path=tmp_path / "s")
    program = doubler(connect(first))
    os.kill(first.pid, signal.SIGSTOP)
    future = program.submit({"x": X}).future()
    first.kill()
    assert isinstance(future.exception(PATIENCE), cld.DisconnectedError)
    start_daemon(socket_path=tmp_path / "s")
    assert_agrees(program.run({"x": X})["y"], 2 * X)
