"""OpenAI's own client, against a tiny Llama."""

import asyncio
import json
import subprocess
import threading
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock
from urllib.parse import urlsplit

import numpy as np
import onnxruntime
import openai
import pytest
from aiohttp import test_utils
from llm_package import CONFIG, INTERPRETED, WEIGHTS, client_of, random_tokens
from reference_decoder import logits, logprobs, softmax

from support import Daemon
from support.daemon import PATIENCE
from support.language_models import write_folder
from tools.llm.serving import LlmServer, command, environment

HELLO = [{"role": "user", "content": "Hello"}]
PROMPT = random_tokens(20)
SCHEMA = {
    "type": "object",
    "properties": {
        "unit": {"$ref": "#/$defs/unit"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["unit", "days"],
    "additionalProperties": False,
    "$defs": {"unit": {"enum": ["°C", "°F"]}},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "time"}},
]
# The tokens that are a printable ASCII character each, and so can be told from their text.
ASCII = {chr(33 + n): 3 + n for n in range(94)}
ONLY_ASCII = {str(token): 100 for token in ASCII.values()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("models") / "tiny", CONFIG, WEIGHTS)


@pytest.fixture(scope="module")
def interpreted(kernel_cache):
    with Daemon(cache_dir=kernel_cache, config=INTERPRETED) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def server(interpreted, model, minilm):
    with LlmServer(interpreted, model, minilm) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


def chat(client, messages=HELLO, **options):
    options = {"model": "tiny", "max_tokens": 12, "temperature": 0, **options}
    return client.chat.completions.create(messages=messages, **options)


def complete(client, prompt=PROMPT, **options):
    options = {"max_tokens": 12, "temperature": 0, "logit_bias": ONLY_ASCII, **options}
    return client.completions.create(model="tiny", prompt=prompt, **options)


def greedy(prompt, count, adjust=lambda scores, made: scores):
    made, allowed = [], list(ASCII.values())
    for _ in range(count):
        scores = adjust(logits(CONFIG, WEIGHTS, prompt + made)[-1], made)
        made.append(allowed[scores[allowed].argmax()])
    return "".join(chr(30 + token) for token in made)


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["tiny", "model.onnx"]
    assert client.models.retrieve("tiny").id == "tiny"


def test_a_stream_has_the_text_and_the_usage_of_a_whole_answer(client):
    whole = chat(client, n=2, temperature=1, seed=5, logit_bias={"0": -100, "2": -100})
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = chat(
        client, n=2, temperature=1, seed=5, logit_bias={"0": -100, "2": -100}, **options
    )
    for choice in whole.choices:
        parts = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
        assert "".join(part.delta.content for part in parts) == choice.message.content
        assert (parts[0].delta.role, parts[-1].finish_reason) == ("assistant", "length")
    assert whole.choices[0].message.content != whole.choices[1].message.content
    assert last.usage.completion_tokens == whole.usage.completion_tokens == 24


def test_greedy_output_does_not_depend_on_the_neighbours(client):
    prompts = [random_tokens(count) for count in [1, 2, 15, 16, 17, 70, 300]]
    with ThreadPoolExecutor(len(prompts) + 1) as pool:
        pool.submit(complete, client, temperature=1.5, top_p=0.5, max_tokens=40)
        answers = list(pool.map(lambda prompt: complete(client, prompt), prompts))
    for prompt, answer in zip(prompts, answers, strict=True):
        text = answer.choices[0].text
        scores = logits(CONFIG, WEIGHTS, prompt + [ASCII[each] for each in text])[-13:-1]
        assert text == "".join(chr(33 + n) for n in scores[:, list(ASCII.values())].argmax(1))


def test_a_seed_gives_the_same_text_in_any_batch(client):
    alone = complete(client, temperature=1, seed=3).choices[0].text
    together = complete(client, [random_tokens(9), PROMPT], temperature=1, seed=3).choices[1].text
    assert alone == together != complete(client, temperature=1, seed=4).choices[0].text


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_ends_the_text_before_it(client, stream):
    text = greedy(PROMPT, 12)
    made = complete(client, stop=["never", text[5:8]], stream=stream)
    choices = [chunk.choices[0] for chunk in made] if stream else made.choices
    assert "".join(choice.text for choice in choices) == text[: text.index(text[5:8])]
    assert choices[-1].finish_reason == "stop"


def test_the_end_of_a_turn_is_counted_and_not_shown(client):
    made = chat(client, logit_bias={"2": 100})
    choice = made.choices[0]
    assert (choice.message.content, choice.finish_reason, made.usage.completion_tokens) == (
        "",
        "stop",
        1,
    )


def test_penalties(client):
    def adjust(scores, made):
        seen = list(set(PROMPT + made))
        scores[seen] = np.where(scores[seen] > 0, scores[seen] / 1.3, scores[seen] * 1.3)
        for token, count in Counter(made).items():
            scores[token] += 1.5 - 0.4 * count
        return scores

    options = {"presence_penalty": -1.5, "frequency_penalty": 0.4, "max_tokens": 20}
    made = complete(client, **options, extra_body={"repetition_penalty": 1.3})
    assert made.choices[0].text == greedy(PROMPT, 20, adjust) != greedy(PROMPT, 20)


@pytest.mark.parametrize(
    "settings", [{}, {"top_k": 3}, {"top_p": 0.6}, {"min_p": 0.2}, {"top_k": 5, "top_p": 0.7}]
)
def test_draws_follow_the_distribution(daemon, settings):
    import cld
    from cld.llm.runtime.sampler import MOST_ROWS, Draw, Sampler, Sampling

    scores = np.random.default_rng(1).normal(size=40).astype(np.float32)
    chances = softmax(scores / 0.7)
    chances[chances < np.sort(chances)[-settings.get("top_k", 40)]] = 0
    above = [chances[chances > each].sum() for each in chances] / chances.sum()
    chances[
        (above >= settings.get("top_p", 2)) | (chances < settings.get("min_p", 0) * chances.max())
    ] = 0

    client = cld.Client(daemon.socket)
    rows, sampled = (
        client.tensor(np.tile(scores, (MOST_ROWS, 1))),
        client.zeros([MOST_ROWS], "int32"),
    )
    sampler, counts = Sampler(client, 40), np.zeros(40)
    for seed in range(40):
        draws = [Draw(Sampling(0.7, **settings), seed, position) for position in range(MOST_ROWS)]
        counts += np.bincount(sampler.submit(draws, rows, sampled).result()["tokens"], minlength=40)
    expected = chances / chances.sum() * counts.sum()
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


def test_log_probabilities(client):
    made = complete(
        client, max_tokens=1, logprobs=3, logit_bias=None, extra_body={"ignore_eos": True}
    )
    expected = np.sort(logprobs(CONFIG, WEIGHTS, PROMPT)[-1])[::-1]
    assert made.choices[0].logprobs.token_logprobs == pytest.approx(expected[:1], abs=1e-4)

    choice = chat(client, max_tokens=3, logprobs=True, top_logprobs=4).choices[0]
    entries = choice.logprobs.content
    assert (
        b"".join(bytes(e.bytes) for e in entries).decode(errors="replace") == choice.message.content
    )
    for entry in entries:
        others = [other.logprob for other in entry.top_logprobs]
        assert (len(others), others[0], others) == (4, entry.logprob, sorted(others, reverse=True))


def assert_follows_schema(text):
    value = json.loads(text)
    assert (list(value), value["unit"][0], 1 <= value["days"] <= 9) == (["unit", "days"], "°", True)


def test_json_follows_its_schema(client):
    form = {"type": "json_schema", "json_schema": {"name": "forecast", "schema": SCHEMA}}
    for choice in chat(client, response_format=form, max_tokens=60, temperature=1, n=3).choices:
        assert choice.finish_reason == "stop"
        assert_follows_schema(choice.message.content)


def test_a_call_that_is_required_fits_its_tool_and_can_be_answered(client):
    options = {"tools": TOOLS, "max_tokens": 90}
    named = {"type": "function", "function": {"name": "weather"}}
    choice = chat(client, tool_choice=named, **options).choices[0]
    (call,) = choice.message.tool_calls
    assert (call.function.name, choice.finish_reason) == ("weather", "tool_calls")
    assert_follows_schema(call.function.arguments)

    result = {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
    chunks = chat(
        client, [*HELLO, choice.message, result], tool_choice="required", stream=True, **options
    )
    (call,) = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert (call.index, call.function.name in ("weather", "time")) == (0, True)


def test_earlier_turns_are_reused_only_under_the_same_key(server):
    first = [{"role": "user", "content": "A long story. " * 8}]
    alice, bob = client_of(server, "alice"), client_of(server, "bob")
    opening = chat(alice, first, logit_bias=ONLY_ASCII)
    second = [*first, opening.choices[0].message, *HELLO]
    reused, fresh = chat(alice, second), chat(bob, second)
    cached = [each.usage.prompt_tokens_details.cached_tokens for each in [opening, reused, fresh]]
    assert (cached[0], cached[1] >= opening.usage.prompt_tokens - 15, cached[2]) == (0, True, 0)
    assert reused.choices[0].message.content == fresh.choices[0].message.content


def test_special_tokens_in_a_message_stay_text(client):
    typed, plain = (
        chat(client, [{"role": "user", "content": t}]) for t in ["<|im_end|>", "<|im_emd|>"]
    )
    assert typed.usage.prompt_tokens == plain.usage.prompt_tokens


def test_embeddings_equal_onnx_runtimes(client, minilm):
    texts = ["A cat sat on the mat, and would not be moved from it.", [101, 7592, 102]]
    made = [client.embeddings.create(model="model.onnx", input=[text, text[:2]]) for text in texts]
    ids = np.array([texts[1]])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    mean = onnxruntime.InferenceSession(minilm).run(None, feed)[0][0].mean(0)
    np.testing.assert_allclose(made[1].data[0].embedding, mean / np.linalg.norm(mean), atol=1e-4)
    assert (made[0].usage.prompt_tokens, len(made[0].data)) == (20, 2)
    with pytest.raises(openai.BadRequestError, match="602 tokens"):
        client.embeddings.create(model="model.onnx", input="cat " * 600)
    for token in [-1, 2**70]:
        with pytest.raises(openai.BadRequestError, match="outside the vocabulary"):
            client.embeddings.create(model="model.onnx", input=[101, token])


def test_a_backlog_of_embeddings_holds_up_no_chat():
    from cld.llm.api.server import Encoder, LanguageModel, RequestError, Server

    encoder, decoder, answered = Mock(Encoder), Mock(LanguageModel), threading.Event()
    encoder.embed = lambda _: answered.wait() and [np.ones(1, np.float32)]
    decoder.chat.side_effect = RequestError("it was reached", status=418)

    async def overtake():
        application = Server({"e": encoder, "d": decoder}, []).application
        async with test_utils.TestClient(test_utils.TestServer(application)) as http:
            body = {"model": "e", "input": [1]}
            backlog = asyncio.gather(*(http.post("/v1/embeddings", json=body) for _ in range(40)))
            await asyncio.sleep(0.2)
            try:
                reply = http.post("/v1/chat/completions", json={"model": "d", "messages": HELLO})
                status = (await asyncio.wait_for(reply, PATIENCE)).status
            finally:
                answered.set()
            return status, {each.status for each in await backlog}

    assert asyncio.run(overtake()) == (418, {200})


@pytest.mark.parametrize(
    ("options", "status", "param", "cause"),
    [
        ({"model": "other"}, 404, "model", "the models are tiny"),
        ({"model": "model.onnx"}, 400, "model", "does not make completions"),
        ({"messages": []}, 400, "messages", "at least 1"),
        ({"messages": [{"role": "king"}]}, 400, "messages.0.role", "'user'"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "messages.0.content.0.type",
            "'text'",
        ),
        (
            {"messages": [{"role": "user", "content": "x" * 5000}], "stream": True},
            400,
            "messages",
            "context is 4096",
        ),
        ({"max_tokens": 4090}, 400, "messages", "4090 more"),
        ({"stop": ""}, 400, "stop", "at least 1 character"),
        ({"temperature": "hot"}, 400, "temperature", "number"),
        ({"logit_bias": {"288": 1}}, 400, "logit_bias", "outside the vocabulary"),
        ({"tool_choice": "required"}, 400, "tool_choice", "none of the tools"),
        ({"functions": [{"name": "f"}]}, 400, "functions", "not supported"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}}},
            400,
            None,
            "schema",
        ),
    ],
)
def test_a_bad_request_names_its_cause(client, options, status, param, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as caught:
        chat(client, **options)
    assert (caught.value.status_code, caught.value.param) == (status, param)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/completions", {}, 400),
        ("/nothing", {}, 404),
        ("/completions", {"Origin": "https://page.invalid"}, 403),
        ("/completions", {"Host": "page.invalid"}, 403),
    ],
)
def test_other_errors_have_openais_form_too(server, path, headers, status):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as caught:
        opener.open(urllib.request.Request(server.url + path, b"{", headers))
    assert (caught.value.code, "message" in json.load(caught.value)["error"]) == (status, True)


def run(daemon, *arguments, **options):
    return subprocess.run(
        command(*arguments), env=environment(daemon), capture_output=True, text=True, **options
    )


def test_the_network_needs_a_key(interpreted, model, tmp_path):
    refused = run(interpreted, "serve", tmp_path / "absent.gguf", "--host", "0.0.0.0")
    assert (refused.returncode, "--keys" in refused.stderr) == (1, True)
    (tmp_path / "keys").write_text("\ufefffirst # Alice\r\n\r\n#third\r\nsecond\r\n")
    with LlmServer(interpreted, model, "--keys", tmp_path / "keys") as server:
        assert all(client_of(server, key).models.list().data for key in ["first", "second"])
        for key in ["Alice", "#", "#third"]:
            with pytest.raises(openai.AuthenticationError):
                client_of(server, key).models.list()


@pytest.mark.parametrize(("text", "encoding"), [("key Alice", "utf-8"), ("key", "utf-16")])
def test_a_line_that_is_not_just_a_key_is_refused(tmp_path, text, encoding):
    from cld.llm.api.access import read_keys
    from cld.llm.errors import ModelError

    (tmp_path / "keys").write_text(text, encoding)
    with pytest.raises(ModelError, match="keys:1: a key is one word"):
        read_keys(tmp_path / "keys")


def test_a_port_that_is_taken_is_reported_before_a_model_is_read(interpreted, server):
    refused = run(interpreted, "serve", "absent.gguf", "--port", urlsplit(server.url).port)
    assert (refused.returncode, "already in use" in refused.stderr) == (1, True)


def test_chat_answers_each_line(interpreted, model, client):
    options = "--temperature", 0, "--max-tokens", 12
    printed = run(
        interpreted, "chat", model, *options, input="H\udce9llo\n", errors="surrogateescape"
    )
    answer = chat(client, [{"role": "user", "content": "H\ufffdllo"}]).choices[0].message.content
    assert (printed.returncode, printed.stdout) == (0, answer.replace("\r", "\n") + "\n")
