"""Each architecture and each kind of file, beside a decoder in NumPy."""

import json
import shutil
import subprocess

import gguf
import ml_dtypes
import numpy as np
import pytest
from llm_package import CONFIG, INTERPRETED, WEIGHTS, client_of, random_tokens
from reference_decoder import logprobs

from support import Daemon
from support.language_models import TINY_MODELS, random_weights, write_folder, write_gguf
from tools.llm.serving import LlmServer, command, environment

TOKENS = random_tokens(45)
# GGUF has no key for Mistral's window.
IN_GGUF = {name: config for name, config in TINY_MODELS.items() if name != "mistral"}


def mixed_format(name):
    """Queries and keys share a product, and values have their own."""
    formats = {"attn_v": "Q8_0", "ffn_gate": "F16", "ffn_up": "BF16", "token_embd": "Q5_1"}
    return formats.get(name.split(".")[-2], "Q4_0")


def decoded(path, names):
    """The weights that a file of Qwen 3 holds, whose rows GGUF does not reorder."""
    mapping = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    chosen = {name: tensors[mapping.get_name(name, [".weight"])] for name in names}
    return {name: gguf.dequantize(each.data, each.tensor_type) for name, each in chosen.items()}


@pytest.fixture(scope="module")
def served(kernel_cache, tmp_path_factory):
    """A server of all models, and for each model its configuration, weights and tolerance."""
    folder, cases = tmp_path_factory.mktemp("models"), {}
    for name, config in TINY_MODELS.items():
        weights = random_weights(config)
        cases[write_folder(folder / name, config, weights)] = config, weights, 1e-4
        if name in IN_GGUF:
            cases[write_gguf(folder / f"{name}-f32.gguf", config, weights)] = config, weights, 1e-4
    write_gguf(folder / "split.gguf", CONFIG, WEIGHTS, split_max_tensors=8)
    cases[folder / "split-00001-of-00003.gguf"] = CONFIG, WEIGHTS, 1e-4

    # With 16-bit or smaller weights, the cache is in f16.
    short = {name: data.astype(ml_dtypes.bfloat16) for name, data in WEIGHTS.items()}
    widened = {name: data.astype(np.float32) for name, data in short.items()}
    cases[write_folder(folder / "bf16", CONFIG, short)] = CONFIG, widened, 0.05
    config = TINY_MODELS["qwen3"]
    path = write_gguf(
        folder / "mixed.gguf", config, weights := random_weights(config), mixed_format
    )
    cases[path] = config, decoded(path, weights), 0.05

    with Daemon(cache_dir=kernel_cache, config=INTERPRETED) as daemon:  # noqa: SIM117
        with LlmServer(daemon, *cases) as server:
            names = [model.id for model in client_of(server).models.list()]
            yield server, dict(zip(names, cases.values(), strict=True))


@pytest.mark.parametrize(
    "model", [*TINY_MODELS, *(f"{name}-f32" for name in IN_GGUF), "split", "bf16", "mixed"]
)
def test_logits_match_the_reference(served, model):
    server, cases = served
    config, weights, tolerance = cases[model]
    expected = logprobs(config, weights, TOKENS)
    scored = server.score(model, TOKENS)["token_logprobs"]
    np.testing.assert_allclose(scored[1:], expected[range(44), TOKENS[1:]], atol=tolerance)

    # Tokens that are generated read the cache. A bias dictates them, and changes no score.
    made = client_of(server).completions.create(
        model=model, prompt=TOKENS, max_tokens=6, logprobs=0, logit_bias={"77": 100}
    )
    expected = logprobs(config, weights, TOKENS + [77] * 5)[-6:, 77]
    np.testing.assert_allclose(made.choices[0].logprobs.token_logprobs, expected, atol=tolerance)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path


def gguf_with(folder, format_of=lambda _: "F32", **changes):
    weights = {name: data for name, data in (WEIGHTS | changes).items() if data is not None}
    return write_gguf(folder / "model.gguf", CONFIG, weights, format_of)


def folder_with(folder, **changes):
    return write_folder(folder / "model", CONFIG | changes, WEIGHTS)


def lacking_a_part(folder):
    write_gguf(folder / "m.gguf", CONFIG, WEIGHTS, split_max_tensors=8)
    (folder / "m-00002-of-00003.gguf").unlink()
    return folder / "m-00001-of-00003.gguf"


BAD_MODELS = {
    "no such file": lambda folder: folder / "absent.gguf",
    "not a GGUF file": lambda folder: folder_with(folder) / "config.json",
    "cut off after 900 bytes": lambda folder: cut(gguf_with(folder), 900),
    "cut off after 90000 bytes": lambda folder: cut(gguf_with(folder), 90000),
    "safetensors is cut off": lambda folder: (
        cut(folder_with(folder) / "model.safetensors", 9000).parent
    ),
    "name their folder": lambda folder: folder_with(folder) / "model.safetensors",
    "GGUF files, so name one, such as .*model.gguf": lambda folder: gguf_with(folder).parent,
    "lacks the tensor lm_head": lambda folder: write_folder(
        folder / "model", CONFIG, {k: v for k, v in WEIGHTS.items() if k != "lm_head.weight"}
    ),
    "unknown kind.*NoneType": lambda folder: folder_with(folder, num_attention_heads=None),
    "m-00002-of-00003.gguf": lacking_a_part,
    "block type MXFP4": lambda folder: gguf_with(folder, lambda _: "MXFP4"),
    'architecture "mamba"': lambda folder: folder_with(folder, model_type="mamba"),
    'scaling "longrope"': lambda folder: folder_with(folder, rope_scaling={"type": "longrope"}),
    "lacks the tensor output_norm": lambda folder: gguf_with(folder, **{"model.norm.weight": None}),
    r"shape \[96, 64\], and not \[80, 64\]": lambda folder: folder_with(
        folder, intermediate_size=80
    ),
    "no use for the tensor blk.1": lambda folder: folder_with(folder, num_hidden_layers=1),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_refused_with_its_cause(daemon, tmp_path, monkeypatch, cause):
    from cld.llm.command import run

    monkeypatch.setenv("CLD_SOCKET", str(daemon.socket))
    monkeypatch.setattr("sys.argv", ["cld-llm", "chat", str(BAD_MODELS[cause](tmp_path))])
    with pytest.raises(SystemExit, match=cause):
        run()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder of the hub's one repository. Its downloads go to the folder `cache`."""
    import huggingface_hub.utils

    def download(repository, allow_patterns):
        names = [
            str(file.relative_to(tmp_path / "model")) for file in tmp_path.glob("model/**/*.*")
        ]
        for name in huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns):
            (tmp_path / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tmp_path / "model" / name, tmp_path / "cache" / name)
        return tmp_path / "cache"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return tmp_path / "model"


def test_the_hub_gives_all_parts_of_one_quantization(hub):
    from cld.llm.errors import ModelError
    from cld.llm.loading.sources import locate, read_checkpoint

    (hub / "F32").mkdir(parents=True)
    write_gguf(hub / "F32/m-F32.gguf", CONFIG, WEIGHTS, split_max_tensors=8)
    (hub / "m-Q8_0.gguf").touch()
    (hub / "config.json").write_text(json.dumps(CONFIG))
    name, path = locate("owner/name:f32")
    assert (name, len(read_checkpoint(path).weights)) == ("owner/name:f32", len(WEIGHTS))
    assert not (hub.parent / "cache/m-Q8_0.gguf").exists()
    with pytest.raises(ModelError, match="add the quantisation, as in owner/name:Q4_K_M"):
        locate("owner/name")


def test_an_unknown_decoder_is_refused_before_its_weights_are_downloaded(hub):
    from cld.llm.errors import ModelError
    from cld.llm.loading.sources import locate

    folder_with(hub.parent, model_type="gpt2", architectures=["GPT2LMHeadModel"])
    (hub / "model.onnx").touch()
    with pytest.raises(ModelError, match='architecture "gpt2"'):
        locate("owner/name")
    assert not list(hub.parent.glob("cache/model.*"))


def test_a_model_over_the_quota_is_refused(start_daemon, tmp_path):
    daemon = start_daemon(config="[everyone]\ndevice_memory = 100K")
    ended = subprocess.run(
        command("serve", gguf_with(tmp_path)),
        env=environment(daemon),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1
    assert "quota" in ended.stderr.splitlines()[-1]


def test_the_keys_of_transformers_5_mean_the_same():
    from cld.llm.loading.folder import read_config

    old = TINY_MODELS["gemma3"]
    new = {key: value for key, value in old.items() if not key.startswith("rope_")}
    new["layer_types"] = ["sliding_attention"] * 5 + ["full_attention"]
    new["rope_parameters"] = {
        "full_attention": {**old["rope_scaling"], "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    configs = map(read_config, [old, {"model_type": "gemma3", "text_config": new}])
    described = [[(x.window, x.rope.frequencies.tolist()) for x in c.layers] for c in configs]
    assert json.dumps(described[0]) == json.dumps(described[1])
