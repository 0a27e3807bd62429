"""A driver that gets a kernel wrong costs speed, and never a right result."""

import numpy as np
import onnxruntime
import pytest

from support import preloading, wait_until
from support.inference import RefusedError, parse_model, range_error, run_model
from support.named import numbers

pytestmark = pytest.mark.usefixtures("needs_pocl")

PRODUCT = (
    "g (float[2, 37, 50] a, float[50, 70] b) => (float[] y) { y = MatMul(a, b) }",
    {"a": (2, 37, 50), "b": (50, 70)},
)
CONVOLUTION = (
    """g (float[2, 3, 11, 9] x, float[8, 3, 3, 2] w) => (float[] y) {
        y = Conv<pads=[2, 0, 1, 1], strides=[2, 1], dilations=[1, 2]>(x, w)
    }""",
    {"x": (2, 3, 11, 9), "w": (8, 3, 3, 2)},
)
DEPTHWISE = (
    """g (float[2, 5, 7, 6] x, float[5, 1, 3, 2] w) => (float[] y) {
        y = Conv<group=5, pads=[1, 0, 1, 1], strides=[1, 2]>(x, w)
    }""",
    {"x": (2, 5, 7, 6), "w": (5, 1, 3, 2)},
)
LSTM = (
    """g (float[3, 2, 4] x, float[1, 32, 4] w, float[1, 32, 8] r) => (float[] y) {
        y = LSTM<hidden_size=8, direction="reverse">(x, w, r)
    }""",
    {"x": (3, 2, 4), "w": (1, 32, 4), "r": (1, 32, 8)},
)
SOFTMAX = ("g (float[3, 5000] x) => (float[] y) { y = Softmax(x) }", {"x": (3, 5000)})

WRONG_TILES = "sums += first\nsums -= first\n"
BROKEN_TILES = "sums += first\nsums @= first\n"
WRONG_WINDOWS = "tap.x += dilation_x;\ntap.x -= dilation_x;\n"
WRONG_DEPTHWISE = "sum += READ_RUN\nsum -= READ_RUN\n"
WRONG_PLAIN = "sum += first\nsum -= first\n"
WRONG_CELLS = "return SIGMOID(wx[OUTPUT] + rh\nreturn SIGMOID(wx[OUTPUT] - rh\n"
WRONG_DIRECTION = "direction || reversed ?\ndirection || 0        ?\n"
LOST_CELLS = "(first_step ? READ(out, CELL_AT\n(0          ? READ(out, CELL_AT\n"
WRONG_INTERPRETER = "total += weight;\ntotal -= weight;\n"


@pytest.fixture
def faulty(start_daemon, tmp_path):
    """Starts a daemon whose driver obeys the files in `tmp_path`. Its cache is its own."""
    env = {**preloading("faulty_driver"), "CLD_FAULTS": str(tmp_path)}
    return lambda **options: start_daemon(env=env, **{"cache_dir": tmp_path / "cache", **options})


def assert_right(daemon, case):
    model, generator = parse_model(case[0]), np.random.default_rng(0)
    feeds = {name: generator.standard_normal(shape, "f") for name, shape in case[1].items()}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert range_error(run_model(daemon, model, feeds)[0], expected) <= 1e-6


@pytest.mark.parametrize(
    ("fault", "case", "culprit"),
    [
        (WRONG_TILES, PRODUCT, '"matmul cpu" for products'),
        (BROKEN_TILES, PRODUCT, '"matmul cpu" for products'),
        (WRONG_WINDOWS, CONVOLUTION, '"matmul cpu" for convolutions'),
        (WRONG_DEPTHWISE, DEPTHWISE, '"depthwise" for depthwise convolutions'),
    ],
    ids=["wrong product", "product that does not build", "wrong windows", "wrong depthwise"],
)
def test_a_miscompiled_template_gives_way(faulty, tmp_path, fault, case, culprit):
    (tmp_path / "miscompile").write_text(fault)
    daemon = faulty()
    assert_right(daemon, case)
    assert daemon.log.count(f"{culprit} fails its self-test") == 1
    if case is PRODUCT:
        assert f"{culprit} failed the self-test" in daemon.cldctl("doctor", check=False).stdout
        daemon.stop()
        assert_right(faulty(), case)


@pytest.mark.parametrize(
    "fault", [WRONG_CELLS, WRONG_DIRECTION, LOST_CELLS], ids=["cell", "direction", "rounds"]
)
def test_a_miscompiled_recurrent_layer_goes_step_by_step(faulty, tmp_path, fault):
    (tmp_path / "miscompile").write_text(fault)
    daemon, culprit = faulty(), "the kernel for recurrent layers"
    assert_right(daemon, LSTM)
    assert daemon.log.count(f"{culprit} fails its self-test") == 1
    assert f"{culprit} failed the self-test" in daemon.cldctl("doctor", check=False).stdout


def test_with_no_right_kernel_a_job_fails(faulty, tmp_path):
    (tmp_path / "miscompile").write_text(WRONG_TILES + WRONG_PLAIN)
    daemon = faulty()
    for _ in range(2):
        with pytest.raises(RefusedError, match="fails its self-test"):
            assert_right(daemon, PRODUCT)


def test_a_compiler_that_builds_nothing_for_a_while_rejects_no_template(faulty, tmp_path):
    (tmp_path / "miscompile").write_text("struct job_header {\nstruct job_header @\n")
    daemon = faulty()
    with pytest.raises(RefusedError, match="could not build a kernel"):
        assert_right(daemon, PRODUCT)
    (tmp_path / "miscompile").unlink()
    assert_right(daemon, PRODUCT)
    assert "self-test" not in daemon.cldctl("doctor", check=False).stdout


def test_a_miscompiled_interpreter_is_not_used(faulty, tmp_path):
    (tmp_path / "miscompile").write_text(WRONG_INTERPRETER)
    daemon = faulty(config="interpreter = auto")
    model = parse_model("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    for size in [1, 100]:
        run_model(daemon, model, {"x": np.ones(size, "f")})
    wait_until(lambda: "interpreter" in daemon.log)
    assert "the interpreter fails its self-test: the device gives" in daemon.log


@pytest.mark.parametrize(
    ("kernels", "fault", "by_address"),
    [
        ("gpu", "", True),
        ("portable", "", False),
        ("gpu", "(size_t)buffer\n(size_t)answer\n", False),
        ("gpu", "answer[start] = (ulong)\nif(!start) *answer =   \n", False),
    ],
    ids=["fixed buffers", "portable", "NULL is not 0", "a write is lost"],
)
def test_launches_pass_addresses_only_where_that_works(
    faulty, tmp_path, kernels, fault, by_address
):
    (tmp_path / "miscompile").write_text(fault)
    daemon = faulty(config=f"kernels = {kernels}")
    x = numbers(8, 64)
    model = parse_model("g (float[8, 64] x) => (float[8, 64] y) { y = Neg(x) }")
    run_model(daemon, model, {"x": x})
    assert ("passing addresses fails its self-test" in daemon.log) == bool(fault)
    allowed = 1000
    (tmp_path / "clSetKernelArg").write_bytes(bytes(allowed))
    assert np.array_equal(run_model(daemon, model, {"x": x})[0], -x)
    assert ((tmp_path / "clSetKernelArg").stat().st_size < allowed) == by_address


def test_a_pass_is_kept(faulty):
    def kernels_needed():
        with faulty() as daemon:
            assert_right(daemon, DEPTHWISE)
            (worker,) = daemon.status()["workers"]
            return worker["compilations"] + worker["cache_loads"]

    assert kernels_needed() > kernels_needed()


def test_kernels_that_take_few_work_items_get_small_groups(faulty, tmp_path, kernel_cache):
    (tmp_path / "small_groups").touch()
    for case in [PRODUCT, SOFTMAX]:
        daemon = faulty(config="kernels = gpu\nmatmul = native", cache_dir=kernel_cache)
        assert_right(daemon, case)
        assert "self-test" not in daemon.log
