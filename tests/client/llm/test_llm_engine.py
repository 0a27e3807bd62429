"""The cache's memory, and what becomes of streams when it or the daemon fails."""

import os
import queue
import signal

import numpy as np
import pytest
from llm_package import CONFIG, INTERPRETED, WEIGHTS, client_of, random_tokens
from reference_decoder import logits

import cld
from cld.llm.errors import RequestError
from cld.llm.loading.sources import read_checkpoint
from cld.llm.runtime.engine import Engine, Settings
from cld.llm.runtime.sampler import Sampling, Token
from cld.llm.runtime.sequence import Sequence
from support.daemon import PATIENCE, wait_until
from support.language_models import write_folder
from tools.llm.serving import LlmServer

TOKEN_BYTES = 2 * 2 * 2 * 16 * 4  # Layers, keys and values, heads, their size, f32.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("models") / "tiny", CONFIG, WEIGHTS)


@pytest.fixture
def start_engine(model):
    engines = []

    def start(daemon, **settings):
        client = cld.Client(daemon.socket)
        engines.append(Engine(client, read_checkpoint(model), Settings(**settings)))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


class Greedy:
    """A sequence under way. `pause` runs on the engine's thread, at the fifth token."""

    def __init__(self, engine, prompt, count, pause=lambda: None):
        self.prompt, self.made, self.endings = prompt, [], queue.SimpleQueue()

        def emit(event):
            (self.made.append if isinstance(event, Token) else self.endings.put)(event)
            if len(self.made) == 5:
                pause()

        engine.submit(Sequence(list(prompt), len(prompt) + count, emit, Sampling(0)))
        self.count = count

    def check(self):
        assert (self.endings.get(timeout=PATIENCE), len(self.made)) == ("length", self.count)
        ids = [token.id for token in self.made]
        scores = logits(CONFIG, WEIGHTS, self.prompt + ids[:-1])[-len(ids) :]
        np.testing.assert_allclose(scores[range(len(ids)), ids], scores.max(1), atol=1e-4)


def memory_of(daemon):
    return sum(client["device_memory"] for client in daemon.status()["clients"])


def test_the_cache_grows_under_a_stream_and_is_given_back(start_daemon, start_engine):
    daemon = start_daemon(config=INTERPRETED)
    engine = start_engine(daemon, idle_seconds=0.2)
    weights = sum(data.nbytes for data in WEIGHTS.values())

    def await_growth():
        wait_until(lambda: memory_of(daemon) >= weights + 2048 * TOKEN_BYTES, "the cache to grow")

    runs = [Greedy(engine, random_tokens(120, n), 30) for n in range(8)]
    for run in [*runs, Greedy(engine, random_tokens(200), 12, await_growth)]:
        run.check()
    wait_until(lambda: memory_of(daemon) < weights + 100 * TOKEN_BYTES, "the cache to go")


def test_a_token_needs_no_plan(start_daemon, start_engine):
    daemon = start_daemon(config=INTERPRETED)
    engine, plans = start_engine(daemon), []
    for seed, count in enumerate([3, 100]):
        Greedy(engine, random_tokens(10, seed), count).check()
        plans.append(daemon.status()["workers"][0]["plans"])
    assert plans[0] == plans[1]


def test_sequences_take_turns_within_a_small_quota(start_daemon, start_engine):
    weights = sum(data.nbytes for data in WEIGHTS.values())
    quota = f"[everyone]\ndevice_memory = {2 * weights + 400 * TOKEN_BYTES}"
    engine = start_engine(start_daemon(config=INTERPRETED + quota))
    for run in [Greedy(engine, random_tokens(150, n), 20) for n in range(8)]:
        run.check()
    error = Greedy(engine, random_tokens(3000), 1).endings.get(timeout=PATIENCE)
    assert (type(error), error.code) == (RequestError, "out_of_memory")
    Greedy(engine, random_tokens(9), 3).check()


def test_streams_outlive_the_worker_and_the_daemon(start_daemon, start_engine, tmp_path):
    options = {"config": INTERPRETED, "socket_path": tmp_path / "s"}
    daemon = start_daemon(**options)
    engine, worker = start_engine(daemon), daemon.status()["workers"][0]["pid"]
    Greedy(engine, random_tokens(30), 20, lambda: os.kill(worker, signal.SIGKILL)).check()
    run = Greedy(engine, random_tokens(31), 20, daemon.kill)
    wait_until(lambda: daemon.process.poll() is not None)
    start_daemon(**options)
    run.check()


def test_a_client_that_hangs_up_leaves_its_seat(start_daemon, model):
    daemon = start_daemon(config=INTERPRETED)
    with LlmServer(daemon, model, "--batch", 1) as server:
        options = {"model": "tiny", "prompt": "Hi", "extra_body": {"ignore_eos": True}}
        with client_of(server).completions.create(
            **options, max_tokens=4000, stream=True
        ) as stream:
            next(stream)
        client_of(server).completions.create(**options, max_tokens=1)
        assert sum(client["completed"] for client in daemon.status()["clients"]) < 4000
