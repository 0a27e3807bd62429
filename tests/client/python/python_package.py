"""The package under test, and fixtures for it."""

import multiprocessing

import numpy as np
import pytest

from support.build import is_sanitized
from support.daemon import PATIENCE
from tools.binding.staging import stage

if is_sanitized():
    pytest.skip("Python cannot load sanitized libraries", allow_module_level=True)

stage()

import cld  # noqa: E402

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def doubler(client):
    """y = x + x, for floats of any shape."""
    graph = client.graph()
    x = graph.input("x")
    graph.output("y", x + x)
    return graph.load()


def worker_of(daemon):
    return daemon.status()["workers"][0]["pid"]


def connect(daemon, **options):
    return cld.Client(daemon.socket, **options)


def in_children(work, count=1):
    """Runs `work` in forked children, and returns its results. Only those are pickled."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def child(index):
        try:
            results.put((index, work(index)))
        except Exception as error:
            results.put((index, error))

    children = [context.Process(target=child, args=[n], daemon=True) for n in range(count)]
    for process in children:
        process.start()
    outcomes = dict(results.get(timeout=PATIENCE) for _ in children)
    for process in children:
        process.join()
    return [outcomes[index] for index in range(count)]
