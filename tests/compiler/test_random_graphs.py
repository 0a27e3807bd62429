"""Seeded random graphs: odd sizes, broadcasts, and views feeding reductions.

$CLD_RANDOM_GRAPHS sets how many.
"""

import itertools
import os

import numpy as np
import onnxruntime
import pytest
from random_graphs import RandomGraph, SizeDependentGraph, as_loop

from support.inference import range_error, run_model
from support.named import array_of, as_one_batch, open_name, publish, run_of, share_array
from support.wire import Connection

SEEDS = range(int(os.environ.get("CLD_RANDOM_GRAPHS", "8")))


def assert_close(actual, expected):
    # A difference of equal values is rounding noise, with no range to measure against.
    assert range_error(actual, expected) <= 1e-4 or np.abs(actual - expected).max() <= 1e-5


def assert_like_onnx_runtime(daemon, model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    judge = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = run_model(daemon, model, feeds)
    for actual, expected in zip(outputs, judge.run(None, feeds), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_onnx_runtime(any_kernels, seed):
    graph = RandomGraph(seed)
    assert_like_onnx_runtime(any_kernels, graph.model(), graph.feeds)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_the_body_of_a_loop_agrees_with_onnx_runtime(any_kernels, seed):
    graph = RandomGraph(seed)
    assert_like_onnx_runtime(any_kernels, as_loop(graph.model(), 5 + seed % 3), graph.feeds)


def job_of(client, feeds, handles):
    """Large inputs go by shared memory, so that the worker's socket holds all jobs at once."""
    job = run_of(**feeds)
    for operand, x in zip(job["run"]["inputs"], feeds.values(), strict=True):
        if x.nbytes > 4096:
            operand["region"], fd = share_array(client, next(handles), x)
            os.close(fd)
            del operand["data"]
    return job


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_in_a_batch_has_the_result_that_it_has_alone(any_kernels, seed):
    graph = SizeDependentGraph(seed)
    publish(any_kernels, "random", graph.model())
    poisons = np.float32([np.nan, np.inf, -np.inf, 3e38, -1e7])
    honest = [{name: x * sign for name, x in graph.feeds.items()} for sign in (1, -1)]
    hostile = [
        {name: graph.random.choice(choices, x.shape) for name, x in graph.feeds.items()}
        for choices in (poisons, poisons[:1], poisons[3:])
    ]
    feeds = [hostile[0], honest[0], hostile[1], honest[1], hostile[2]]
    with Connection(any_kernels.socket) as client:
        open_name(client, 1, "random")
        handles = itertools.count(2)
        jobs = [job_of(client, feed, handles) for feed in feeds]
        batched = as_one_batch([(client, job) for job in jobs])
        for job, done in zip(jobs[1::2], batched[1::2], strict=True):
            alone = client.job(**job)
            assert alone.batch_size == 1
            for index in range(len(alone.outputs)):
                assert_close(array_of(done, index), array_of(alone, index))
    any_kernels.cldctl("unload", "random")
