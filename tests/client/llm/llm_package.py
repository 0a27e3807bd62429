"""cld-llm's modules, and what its tests share."""

import numpy as np
import openai
import pytest

from support.build import is_sanitized
from support.daemon import PATIENCE
from support.language_models import TINY_MODELS, random_weights
from tools.binding.staging import stage

if is_sanitized():
    pytest.skip("Python cannot load sanitized libraries", allow_module_level=True)

stage()

CONFIG = TINY_MODELS["llama"]
WEIGHTS = random_weights(CONFIG)
# Tiny models meet many shapes, and compiling for each would take minutes.
INTERPRETED = "[cld]\ninterpreter = always\n"


def client_of(server, key="any"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=server.url, api_key=key, max_retries=0, timeout=PATIENCE, http_client=direct
    )


def random_tokens(count, seed=0):
    return np.random.default_rng([count, seed]).integers(3, 259, count).tolist()
