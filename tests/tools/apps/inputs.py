"""The programs' requests, which are made up, and their files.

Usage, to put the files in a folder: inputs.py FOLDER NAME...
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER, PIPER_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

SENTENCES = [
    "The kitchen light is now switched off.",
    "Rain is likely after four.",
    "Your parcel will arrive on Thursday morning.",
]
SAMPLE_RATE, FRAME = 16000, 512  # Those of the voice detector.
VOWELS = [(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)]  # Formants.


def pages() -> list[Any]:
    from PIL import Image, ImageDraw, ImageFont

    def page(width: int, height: int, lines: list[str]) -> Any:
        image = Image.new("RGB", (width, height), "white")
        for row, line in enumerate(lines):
            font = ImageFont.load_default(26 + 2 * row)
            ImageDraw.Draw(image).text((30, 40 + 70 * row), line, "black", font)
        return np.asarray(image)

    receipt = ["Invoice 2041", "Total: 18.50"]
    return [page(800, 740, SENTENCES + receipt), page(900, 750, receipt), page(760, 860, SENTENCES)]


def babble(frames: int) -> Any:
    """Runs of synthetic vowels, with a pause after each run."""
    random = np.random.default_rng(frames)
    time = np.arange(SAMPLE_RATE // 5) / SAMPLE_RATE
    harmonics = np.arange(1, 30)[:, None]

    def syllable() -> Any:
        pitch = np.linspace(random.uniform(100, 150), random.uniform(100, 150), len(time))
        formants = VOWELS[random.integers(len(VOWELS))]
        gains = sum(1 / (1 + ((harmonics * pitch - peak) / 80) ** 2) for peak in formants)
        waves = np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / SAMPLE_RATE) / harmonics
        return (gains * waves).sum(0) * np.hanning(len(time)) ** 0.5

    count = frames * FRAME // len(time) + 1
    audio = np.concatenate([syllable() * (index % 14 < 8) for index in range(count)])
    return (0.5 * audio + random.normal(0, 1e-3, len(audio))).astype(np.float32)[: frames * FRAME]


def table(rows: int) -> dict[str, Any]:
    random = np.random.default_rng(rows)
    return {
        "colour": random.choice(["red", "green", "blue"], (rows, 1)).astype(object),
        "sizes": random.normal(5, 2, (rows, 32)).astype(np.float32),
    }


def write_pipeline(folder: Path) -> None:
    """A classifier with strings in and out, and so with nodes that must stay on the CPU."""
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn.compose import make_column_transformer
    from sklearn.decomposition import PCA
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    colour, sizes = table(500).values()
    labels = np.where(sizes[:, 0] + 2 * (colour[:, 0] == "red") > sizes[:, 1], "keep", "drop")
    numbers = make_pipeline(StandardScaler(), PCA(24, random_state=0))
    columns = make_column_transformer((OneHotEncoder(), [0]), (numbers, list(range(1, 33))))
    pipeline = make_pipeline(columns, MLPClassifier((128, 64), tol=1e-2, random_state=0))
    pipeline.fit(np.hstack([colour, sizes]), labels)
    types = [("colour", StringTensorType([None, 1])), ("sizes", FloatTensorType([None, 32]))]
    model = to_onnx(pipeline, initial_types=types)
    (folder / "pipeline.onnx").write_bytes(model.SerializeToString())


def link(path: Path, repository: str, name: str) -> None:
    from support.models import fetch

    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(fetch(repository, name))


def link_minilm(folder: Path) -> None:
    settings = ["config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    for name in "onnx/model.onnx", *(f"{name}.json" for name in settings):
        link(folder / "minilm" / name, MINILM, name)


def link_piper(folder: Path) -> None:
    for suffix in "", ".json":
        link(folder / f"piper.onnx{suffix}", PIPER, PIPER_VOICE + suffix)


def made_up_style() -> Any:
    """A voice for Kokoro, since noise in its place gives a roar and not speech.

    Training moves the weights and the bias of a layer that reads the style by the same errors, so
    their product points towards the average speaker's style.
    """
    import onnx

    from support.models import fetch

    graph = onnx.load(fetch(KOKORO, "onnx/model.onnx")).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    halves: dict[str, Any] = {"/decoder/Slice_output_0": 0, "/encoder/Slice_output_0": 0}
    for node in graph.node:
        if node.op_type == "Gemm":
            weights, bias = (onnx.numpy_helper.to_array(tensors[name]) for name in node.input[1:])
            halves[node.input[0]] += bias @ weights
    return np.concatenate([0.1 * half / half.std() for half in halves.values()])


def write_with_exact_stft(source: Path, target: Path) -> None:
    """Kokoro reads the phase of bins whose imaginary part is 0. ONNX Runtime leaves rounding errors
    there, whose signs turn the phase by 2 pi and change the sound. This copy has true zeros."""
    import onnx

    model = onnx.load(source)
    nodes = model.graph.node
    ((place, stft),) = [entry for entry in enumerate(nodes) if entry[1].op_type == "STFT"]
    mask = np.ones((11, 2))
    mask[[0, -1], 1] = 0
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "mask"))
    signal, step, window, length = stft.input
    node = onnx.helper.make_node
    in_doubles = [
        node("Cast", [signal], ["signal64"], to=onnx.TensorProto.DOUBLE),
        node("Cast", [window], ["window64"], to=onnx.TensorProto.DOUBLE),
        node("STFT", ["signal64", step, "window64", length], ["bins64"]),
        node("Mul", ["bins64", "mask"], ["masked64"]),
        node("Cast", ["masked64"], list(stft.output), to=onnx.TensorProto.FLOAT),
    ]
    del nodes[place]
    for added in reversed(in_doubles):
        nodes.insert(place, added)
    onnx.save(model, target)


def link_kokoro(folder: Path) -> None:
    for name, published in {"kokoro": "model", "kokoro-quantised": "model_quantized"}.items():
        link(folder / f"{name}.onnx", KOKORO, f"onnx/{published}.onnx")
        write_with_exact_stft(folder / f"{name}.onnx", folder / f"{name}-exact.onnx")
    voices: dict[str, Any] = {"made-up": np.tile(made_up_style(), (510, 1, 1))}  # For each length.
    np.savez(folder / "voices.npz", **voices)


FILES: dict[str, Callable[[Path], None]] = {
    "fastembed": link_minilm,
    "piper": link_piper,
    "kokoro": link_kokoro,
    "kokoro-quantised": link_kokoro,
    "skl2onnx": write_pipeline,
}

if __name__ == "__main__":
    for write in {FILES[program] for program in sys.argv[2:] if program in FILES}:
        write(Path(sys.argv[1]))
