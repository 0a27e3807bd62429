"""The order in which a GPU takes the rows of a decoder's weights."""

import numpy as np
import pytest
from llm_package import INTERPRETED, random_tokens
from reference_decoder import logits

import cld
from cld.llm.loading.sources import read_checkpoint
from cld.llm.runtime import network
from support import Daemon
from support.language_models import TINY_MODELS, random_weights, write_folder


@pytest.mark.parametrize("name", ["qwen2", "qwen3"])  # With biases, and with norms of heads.
def test_interleaved_weights_give_the_same_logits(kernel_cache, tmp_path, monkeypatch, name):
    monkeypatch.setattr(network._Builder, "run_for", lambda *_: 4)
    config, tokens = TINY_MODELS[name], random_tokens(network.PAGE)
    checkpoint = read_checkpoint(
        write_folder(tmp_path / name, config, weights := random_weights(config))
    )
    positions = np.arange(len(tokens), dtype=np.int32)
    page = np.zeros((1, network.PAGE, 2 * config["num_key_value_heads"], config["head_dim"]), "f4")
    inputs = {
        "tokens": np.array(tokens, np.int32),
        "positions": positions,
        "slots": positions[:, None].astype(np.int64),
        "page_table": np.zeros((1, 1), np.int32),
        "rows": positions[[9, 2]],
        "sampled": np.zeros(network.MOST_ROWS, np.int32),
        **{f"cache{number}": page for number in range(config["num_hidden_layers"])},
    }
    with Daemon(cache_dir=kernel_cache, config=INTERPRETED) as daemon:
        program = network.load_network(cld.Client(daemon.socket), checkpoint, lambda _: None)
        result = program.submit(inputs).result()["logits"]
    np.testing.assert_allclose(result, logits(config, weights, tokens)[[9, 2]], atol=1e-4)
