"""A client's own kernels, from Python."""

import numpy as np
import pytest
from python_package import X, cld, connect, in_children

from support.daemon import PATIENCE
from support.inference import assert_agrees

SOURCE = """
#include "pair.h"

kernel void saxpy(global const float *x, global float *y, float by) {
    size_t i = get_global_id(0);
    y[i] += by * x[i] + BIAS;
}

kernel void unpack(global float *out, uchar small, int2 two, struct pair pair) {
    out[0] = small, out[1] = two.x, out[2] = two.y, out[3] = pair.count, out[4] = pair.size;
    printf("small is %d\\n", small);
}

kernel void mirror(global const float *x, local float *row, global float *y) {
    size_t i = get_local_id(0), width = get_local_size(0), start = get_global_id(1) * width;
    row[i] = x[start + i];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[start + i] = row[width - 1 - i];
}

kernel void look(read_only image2d_t picture, sampler_t how, float2 at, write_only image2d_t seen) {
    write_imageui(seen, (int2)0, convert_uint4_rte(255 * read_imagef(picture, how, at)));
}
"""
HEADERS = {"pair.h": "struct pair { int count; float size; };"}
PAIR = np.array((7, 0.5), [("count", "i4"), ("size", "f4")])


@pytest.fixture(scope="module")
def client(daemon):
    return connect(daemon, own_kernels=True)


@pytest.fixture(scope="module")
def kernels(client):
    return client.build(SOURCE, defines={"BIAS": "(50 + 50)"}, headers=HEADERS, options="-w")


def test_kernels_describe_themselves(kernels, client):
    assert sorted(kernels) == ["look", "mirror", "saxpy", "unpack"]
    assert kernels.device == client.devices[0]
    assert kernels["unpack"].parameters[2] == cld.Parameter("two", "value", "int2", "int32", 2)
    kinds = [one.kind for name in ["mirror", "look"] for one in kernels[name].parameters]
    assert kinds == ["buffer", "local", "buffer", "image", "sampler", "value", "image"]


def test_an_array_gives_an_output_and_a_tensor_changes_in_place(kernels, client):
    saxpy, y = kernels["saxpy"], X.copy()
    assert_agrees(saxpy.run(6, X[::-1], cld.InOut(y), 2)["y"], X + 2 * X[::-1] + 100)
    assert_agrees(y, X)
    tensor = client.tensor(X)
    job = saxpy.submit(3, client.tensor(X), cld.InOut(tensor), np.float32(0.5), offset=3)
    assert job.future().result(PATIENCE) == {}
    assert_agrees(tensor.read(), np.stack([X[0], 1.5 * X[1] + 100]))


def test_values_and_printing(kernels, capsys):
    for pair in PAIR, PAIR.tobytes():
        outputs = kernels["unpack"].run(1, cld.Out([5]), 255, [-1, 2], pair)
        assert outputs["out"].tolist() == [255, -1, 2, 7, 0.5]
        assert capsys.readouterr().out == "small is 255\n"


@pytest.mark.parametrize(
    ("items", "lines"), [(1, 200_000), (200_000, 1), (100_000, 1), (400, 20_000)]
)
def test_a_job_gets_the_first_mib_of_a_flood(client, capsys, items, lines):
    say = client.build('kernel void say(int n) { while (n--) printf("a line.\\n\\n"); }')["say"]
    say.run(items, lines)
    text = capsys.readouterr().out
    assert len(text) == min(9 * items * lines, 1 << 20)
    assert text.count("a line.\n\n") == len(text) // 9
    say.run(1, 1)
    assert capsys.readouterr().out == "a line.\n\n"


def test_groups_and_local_memory(kernels):
    outputs = kernels["mirror"].run([3, 2], X, cld.Local(12), cld.Out(X.shape), local=[3, 1])
    assert_agrees(outputs["y"], X[:, ::-1])


def test_images_and_samplers(kernels):
    picture = np.uint8([[[10, 20, 30, 40], [110, 120, 130, 140]]])

    def look(image, at, **sampler):
        seen = cld.Image(cld.Out([1, 1, 4], np.uint8), integers=True)
        outputs = kernels["look"].run(1, image, cld.Sampler(**sampler), at, seen)
        return outputs["seen"].ravel().tolist()

    assert look(picture, [9, 0]) == [110, 120, 130, 140]
    assert look(picture, [9, 0], edges="border") == [0, 0, 0, 0]
    assert look(picture, [1, 0.5], linear=True) == [60, 70, 80, 90]
    assert look(picture, [1.25, 0], normalized=True, edges="repeat") == [10, 20, 30, 40]
    assert look(cld.Image(picture, bgra=True), [0, 0]) == [30, 20, 10, 40]


def test_in_a_graph_and_after_a_fork(kernels, client):
    graph = client.graph()
    x = graph.input("x", shape=[None, 3])
    shape = graph.op("Shape", x)
    size = graph.op("Gather", shape, [1, 0])
    (y,) = graph.call(kernels["mirror"], size, -x, cld.Local(12), cld.Out(shape), local=[3, 1])
    with pytest.raises(cld.InvalidError, match="as an input"):
        graph.call(kernels["saxpy"], 3, client.tensor(X), cld.InOut(y), 1)
    (z,) = graph.call(kernels["saxpy"], 3, X[1], cld.InOut(y), 2)
    graph.output("z", z)
    program = graph.load()
    for rows in X, X[:1]:
        wanted = -rows[:, ::-1]
        wanted[0] += 2 * X[1] + 100
        assert_agrees(program.run({"x": rows})["z"], wanted)
    (outputs,) = in_children(lambda _: kernels["saxpy"].run(6, X, cld.Out(X.shape), 1))
    assert_agrees(outputs["y"], X + 100)


def test_in_the_body_of_a_loop(kernels, client):
    graph = client.graph()
    x = graph.input("x", shape=X.shape)
    with graph.block() as body:
        _, going, total = graph.input("", "int64"), graph.input("", bool), graph.input("")
        graph.output("", going)
        graph.output("", graph.call(kernels["saxpy"], 6, x, cld.InOut(total), 2)[0])
    graph.output("y", graph.op("Loop", 300, True, x, body=body))
    assert_agrees(graph.load().run({"x": X})["y"], X + 300 * (2 * X + 100))


def test_mistakes_say_why_and_harm_nothing(kernels, client, daemon):
    saxpy, unpack, out = kernels["saxpy"], kernels["unpack"], cld.Out([6])
    for words, mistake in [
        (r"(?s)mine\.cl.*absent", lambda: client.build("absent x;", file_name="mine.cl")),
        ("own_kernels", lambda: connect(daemon).build(SOURCE)),
        (r"saxpy\(.* by\).* 2 arguments", lambda: saxpy.run(6, X, out)),
        ("f64", lambda: saxpy.run(6, X.astype(float), out, 1)),
        ("1 to 3 sizes", lambda: saxpy.run([1, 1, 1, 1], X, out, 1)),
        ("1 to 3 sizes", lambda: saxpy.run([6, 1], X, out, 1, local=2)),
        ("Graph.call", lambda: saxpy.run(6, client.graph().input("x"), out, 1)),
        ('"small" is uint8.* 256', lambda: unpack.run(1, out, 256, [0, 0], PAIR)),
        ('"two" is int32.* 0.5', lambda: unpack.run(1, out, 0, [0, 0.5], PAIR)),
        ("positive", lambda: kernels["mirror"].run(1, X, cld.Local(-4), out)),
        ("one of clamp", lambda: kernels["look"].run(1, X, cld.Sampler(edges="x"), [0, 0], out)),
    ]:
        with pytest.raises(cld.Error, match=words):
            mistake()
    assert_agrees(saxpy.run(6, X, out, 1)["y"], X.ravel() + 100)
