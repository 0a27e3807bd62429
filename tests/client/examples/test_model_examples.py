"""The generate and classify examples, around tiny models with random weights."""

import json
import math
import re

import numpy as np
import onnx
import pytest

from support.inference import parse_model
from support.models import BPE_FILES, fetch_gpt2_vocabulary
from tools.models.judge import END_OF_TEXT, Vocabulary, greedy_text, open_session

HEADS, HEAD_WIDTH, POSITIONS, TOKENS = 2, 8, 80, 50257
WIDTH = HEADS * HEAD_WIDTH
PROMPT = "Crème brûlée isn't bread"

# One layer of attention. It is not causal, which makes no difference to the last token.
DECODER = f"""
decoder (int64[1, n] input_ids, int64[1, n] position_ids, int64[1, total] attention_mask,
         float[1, {HEADS}, past, {HEAD_WIDTH}] "past_key_values.0.key",
         float[1, {HEADS}, past, {HEAD_WIDTH}] "past_key_values.0.value")
    => (float[1, n, {TOKENS}] logits,
        float[1, {HEADS}, total, {HEAD_WIDTH}] "present.0.key",
        float[1, {HEADS}, total, {HEAD_WIDTH}] "present.0.value")
    <int64[4] by_head = {{1, -1, {3 * HEADS}, {HEAD_WIDTH}}},
     int64[3] by_token = {{1, -1, {WIDTH}}}>
{{
    words = Gather(word_vectors, input_ids)
    places = Gather(place_vectors, position_ids)
    x = Add(words, places)
    projected = MatMul(x, projection)
    parted = Reshape(projected, by_head)
    heads = Transpose<perm = [0, 2, 1, 3]>(parted)
    query, key, value = Split<axis = 1, num_outputs = 3>(heads)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", key)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", value)
    keys = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(query, keys)
    mask = Cast<to = 1>(attention_mask)
    masked = Mul(scores, mask)
    shares = Softmax(masked)
    mixed = MatMul(shares, "present.0.value")
    tokens = Transpose<perm = [0, 2, 1, 3]>(mixed)
    y = Reshape(tokens, by_token)
    logits = MatMul(y, unembedding)
}}"""

SIZE, CLASSES = 16, 7
PREPROCESSOR = {
    "size": SIZE,
    "crop_pct": 0.875,
    "image_mean": [0.5, 0.4, 0.6],
    "image_std": [0.2, 0.3, 0.25],
}
CLASSIFIER = f"""
classifier (float[1, 3, {SIZE}, {SIZE}] pixel_values) => (float[1, {CLASSES}] logits) {{
    row = Flatten(pixel_values)
    logits = MatMul(row, weights)
}}"""


def save_model(folder, graph, spread, **shapes):
    model, chance = parse_model(graph), np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = chance.normal(0, spread, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, folder / "model.onnx")


def assert_fails(result, message):
    assert result.returncode == 1
    assert message in result.stderr


@pytest.fixture
def decoder(tmp_path):
    shapes = {
        "word_vectors": (TOKENS, WIDTH),
        "place_vectors": (POSITIONS, WIDTH),
        "projection": (WIDTH, 3 * WIDTH),
        "unembedding": (WIDTH, TOKENS),
    }
    save_model(tmp_path, DECODER, 0.5, **shapes)
    config = {"n_layer": 1, "n_head": HEADS, "n_embd": WIDTH, "n_positions": POSITIONS}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name in BPE_FILES:
        (tmp_path / name).symlink_to(fetch_gpt2_vocabulary() / name)
    return tmp_path


@pytest.mark.parametrize("prompt", [PROMPT, "One", ""])
def test_the_text_is_that_of_onnx_runtime(daemon, decoder, prompt):
    result = daemon.run("generate", decoder, prompt, 20)
    assert result.stdout == greedy_text(decoder, prompt, 20) + "\n"
    assert re.search(r"20 tokens, [\d.]+ tokens per second", result.stderr)


def test_the_text_ends_with_the_positions(daemon, decoder):
    room = POSITIONS - len(Vocabulary(decoder).encode(PROMPT)) + 1
    text = daemon.run("generate", decoder, PROMPT, 1000).stdout
    assert text == greedy_text(decoder, PROMPT, room) + "\n"


def test_the_text_ends_with_the_document(daemon, decoder):
    model = onnx.load(decoder / "model.onnx")
    weights = np.zeros((WIDTH, TOKENS), np.float32)
    weights[:, Vocabulary(decoder).encode(END_OF_TEXT)] = np.ones((WIDTH, 1))
    model.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(weights, "unembedding"))
    onnx.save(model, decoder / "model.onnx")
    # Token 0 wins whenever the end of text does not.
    assert re.fullmatch(rf"{PROMPT}!{{0,19}}\n", daemon.run("generate", decoder, PROMPT, 20).stdout)


@pytest.mark.parametrize("prompt", [PROMPT, "One"])
def test_later_tokens_need_no_new_kernel(start_daemon, decoder, prompt):
    """A new worker also counts kernels that it loads from disk, so a warm cache hides nothing."""
    daemon = start_daemon(config="interpreter = never")

    def kernels_after(tokens):
        daemon.run("generate", decoder, prompt, tokens)
        (worker,) = daemon.status()["workers"]
        return worker["compilations"] + worker["cache_loads"]

    assert 0 < kernels_after(1) == kernels_after(POSITIONS)


def test_generate_refuses_what_it_cannot_use(daemon, decoder):
    def generate(*arguments):
        return daemon.run("generate", decoder, *arguments, check=False)

    assert generate(PROMPT, "many").returncode == 2
    assert_fails(generate(" word" * 81), "the prompt has 81 tokens, and the model takes 80")
    (decoder / "config.json").write_text('{"n_head": 0}')
    assert_fails(generate(), 'config.json has no usable "n_head"')


@pytest.fixture
def classifier(tmp_path):
    save_model(tmp_path, CLASSIFIER, 0.05, weights=(3 * SIZE * SIZE, CLASSES))
    labels = {str(i): f"class {i}" for i in reversed(range(CLASSES))}
    (tmp_path / "config.json").write_text(json.dumps({"id2label": labels}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return tmp_path


def bicubic(length):
    """The matrix with which Pillow resizes `length` pixels to SIZE."""
    scale = length / SIZE
    d = abs(np.arange(length) + 0.5 - (np.arange(SIZE)[:, None] + 0.5) * scale) / max(scale, 1)
    weights = np.select([d < 1, d < 2], [(1.5 * d - 2.5) * d * d + 1, (1 - d) * (d - 2) ** 2 / 2])
    return weights / weights.sum(axis=1, keepdims=True)


def percentages(classifier, pixels):
    side = math.ceil(min(pixels.shape[:2]) * PREPROCESSOR["crop_pct"])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    planes = pixels[top : top + side, left : left + side].transpose(2, 0, 1) / 255
    planes = (bicubic(side) @ planes @ bicubic(side).T).clip(0, 1)
    mean, deviation = (np.reshape(PREPROCESSOR[k], (3, 1, 1)) for k in ["image_mean", "image_std"])
    feeds = {"pixel_values": ((planes - mean) / deviation)[None].astype(np.float32)}
    odds = np.exp(open_session(classifier / "model.onnx").run(None, feeds)[0][0])
    return 100 * odds / odds.sum()


@pytest.mark.parametrize(("height", "width"), [(45, 70), (101, 37), (7, 9), (1, 1)])
def test_photos_of_any_size(daemon, classifier, height, width):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    photo = classifier / "photo.ppm"
    photo.write_bytes(f"P6 {width} {height} 255\n".encode() + pixels.tobytes())
    shown = re.findall(r"([\d.]+)%  class (\d)", daemon.run("classify", classifier, photo).stdout)
    expected = percentages(classifier, pixels)
    best = np.argsort(-expected)[:5]
    assert [int(number) for _, number in shown] == list(best)
    assert [float(share) for share, _ in shown] == pytest.approx(expected[best], abs=0.006)


@pytest.mark.parametrize(
    ("name", "message"), [("absent.jpg", "cannot read"), ("config.json", "cannot decode")]
)
def test_classify_refuses_what_is_no_photo(daemon, classifier, name, message):
    assert_fails(daemon.run("classify", classifier, classifier / name, check=False), message)
