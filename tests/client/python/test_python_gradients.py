"""Gradients and losses from Python, beside their formulas in NumPy."""

import numpy as np
import pytest
from python_package import X, cld, connect

from support.inference import assert_agrees

W = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def graph(daemon):
    return connect(daemon).graph()


def check(graph, pairs, x):
    for index, (value, _) in enumerate(pairs):
        graph.output(str(index), value)
    for actual, (_, wanted) in zip(graph.load().run({"x": x}).values(), pairs, strict=True):
        assert_agrees(actual, np.float32(wanted))


def test_through_pythons_operators_and_numbers(graph):
    x, numbers = graph.input("x"), X - 2.5
    first = graph.grad(0.5 * x**3 + 2, x)
    pairs = [
        (first, 1.5 * numbers**2),
        (graph.grad(first, x), 3 * numbers),
        (graph.grad(x * x.detach(), x), numbers),
    ]
    check(graph, pairs, numbers)


def test_losses(graph):
    x, w, labels = graph.input("x"), graph.constant(W), np.array([3, -100])
    chances = np.exp(X[0] @ W) / np.exp(X[0] @ W).sum()
    slopes = np.stack([chances - np.eye(4)[3], np.zeros(4)])
    loss = graph.cross_entropy(x @ w, labels)
    dx, dw = graph.grads(loss, [x, w])
    pairs = [(loss, -np.log(chances[3])), (dx, slopes @ W.T), (dw, X.T @ slopes)]
    pairs += [(graph.squared_error(x, X[::-1]), 9)]
    check(graph, pairs, X)


def test_mistakes_say_why(graph):
    x = graph.input("x", shape=X.shape)
    with pytest.raises(TypeError, match="constant"):
        graph.grad(x * X, X)
    assert graph.grads(x, []) == []
    graph.output("y", graph.grad(graph.op("ArgMax", x).astype("float32"), x))
    with pytest.raises(cld.Error, match='no gradient reaches input "x"'):
        graph.load()
