"""Chooses the next tokens on the device, with ordinary operators.

A token is the greatest of the logits plus Gumbel noise. The noise is a hash of the request's seed,
the position and the token, so a sequence's draws do not depend on the rest of its batch.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

import cld

from ..text.grammar import Constraint
from .network import MOST_ROWS

MOST_ALTERNATIVES = 20
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio: its multiples spread evenly.


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    presence_penalty: float = 0
    frequency_penalty: float = 0
    repetition_penalty: float = 1
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    alternatives: int | None = None
    """How many of the likeliest tokens to report. None asks for no log probabilities at all."""

    def adjustments(self, tokens: Sequence[int], prompt: int) -> dict[int, tuple[float, float]]:
        """For each token whose logit changes: its repetition penalty, and what is added."""
        changes = {token: (1.0, bias) for token, bias in self.logit_bias.items()}
        if self.presence_penalty or self.frequency_penalty:
            for token, count in Counter(tokens[prompt:]).items():
                penalty = self.presence_penalty + count * self.frequency_penalty
                changes[token] = 1, self.logit_bias.get(token, 0) - penalty
        if self.repetition_penalty != 1:
            for token in set(tokens):
                changes[token] = self.repetition_penalty, changes.get(token, (1, 0))[1]
        return changes


class Draw(NamedTuple):
    """What to do with one row of logits."""

    sampling: Sampling
    seed: int = 0
    position: int = 0
    adjustments: Mapping[int, tuple[float, float]] = {}
    constraint: Constraint | None = None
    given: int = -1
    """A token to score, in place of a choice."""


NO_DRAW = Draw(Sampling(temperature=0))


class Token(NamedTuple):
    id: int
    logprob: float | None = None
    """By the model's own distribution, before any setting of the request."""
    alternatives: Sequence[tuple[int, float]] = ()


class _Steps(NamedTuple):
    """The steps that some row of a batch needs. Each combination is a program."""

    adjusts: bool
    masks: bool
    is_random: bool
    top_k: bool
    top_p: bool
    min_p: bool
    scores: bool
    ranks: bool


class _Builder:
    """A row lies as [parts, vocabulary / parts], so that a reduction occupies many work-groups."""

    def __init__(self, client: cld.Client, vocabulary: int) -> None:
        self.graph, self.op = (graph := client.graph()), graph.op
        self.vocabulary = vocabulary
        parts = max(math.gcd(vocabulary, 256) // 4, 1)
        self.shape = [-1, 1, parts, vocabulary // parts]
        self.ids = self.op("Range", *np.array([0, vocabulary, 1], np.int32)).reshape(self.shape)

    def setting(self, name: str, dtype: npt.DTypeLike = np.float32) -> cld.Value:
        return self.graph.input(name, dtype, ["rows"]).reshape([-1, 1, 1, 1])

    def reduce(self, name: str, x: cld.Value) -> cld.Value:
        return self.op(name, self.op(name, x, [3]), [2])

    def adjust(self, logits: cld.Value) -> cld.Value:
        ids = self.graph.input("adjusted", np.int32, ["rows", "count"])
        penalty, bias = (self.graph.input(n, shape=["rows", "count"]) for n in ["penalty", "bias"])
        old = self.op("GatherElements", logits, ids, axis=1)
        new = self.op("Where", old > 0, old / penalty, old * penalty) + bias
        return self.op("ScatterElements", logits, ids, new, axis=1)

    def mask(self, logits: cld.Value) -> cld.Value:
        count = -(-self.vocabulary // 32)
        words = self.graph.input("allowed", np.uint32, ["rows", count]).reshape([-1, count, 1])
        bits = self.op("BitwiseAnd", words, 1 << np.arange(32, dtype=np.uint32))
        bits = self.op("Slice", bits.reshape([-1, 32 * count]), [0], [self.vocabulary], [1])
        return self.op("Where", bits.astype(bool), logits, -math.inf)

    def gumbel_noise(self) -> cld.Value:
        def shifted(x: cld.Value, bits: int) -> cld.Value:
            return self.op("BitShift", x, np.uint32(bits), direction="RIGHT")

        x = self.ids.astype(np.uint32)
        for key in ["key_low", "key_high"]:
            x = x + self.setting(key, np.uint32)
            for factor in [0x85EBCA6B, 0xC2B2AE35]:  # MurmurHash3's.
                x = self.op("BitwiseXor", x, shifted(x, 16)) * np.uint32(factor)
        uniform = (shifted(x, 9).astype(np.float32) + 0.5) * 2.0**-23
        return -self.op("Log", -self.op("Log", uniform))

    def search(self, depths: cld.Value, weights: cld.Value | float, goal: cld.Value) -> cld.Value:
        """The least depth down to which the weights add up to the goal, to 2^-15.

        Each round tries 16 depths at once, which is far less work than sorting the vocabulary.
        Noise never lifts a token by 32.
        """
        low: Any = np.float32(0)
        for step in 2.0 ** np.arange(1, -16, -4, dtype=np.float32):
            edges = low + step * np.arange(1, 16, dtype=np.float32).reshape(-1, 1, 1)
            reached = self.reduce("ReduceSum", self.op("Where", depths <= edges, weights, 0.0))
            low = (reached < goal).astype(np.float32).sum(1, keepdims=True) * step + low
        result: cld.Value = low + 2.0**-15
        return result

    def truncate(self, scores: cld.Value, steps: _Steps) -> cld.Value:
        depths = self.reduce("ReduceMax", scores) - scores
        cuts = [self.setting("deepest")] if steps.min_p else []
        chances = self.op("Exp", -depths)
        if steps.top_k:
            cuts.append(self.search(depths, 1.0, self.setting("top_k")))
            chances = self.op("Where", depths <= cuts[-1], chances, 0.0)
        if steps.top_p:
            nucleus = self.reduce("ReduceSum", chances) * self.setting("top_p")
            cuts.append(self.search(depths, chances, nucleus))
        return self.op("Where", depths <= self.op("Min", *cuts), scores, -math.inf)

    def score(self, logits: cld.Value, chosen: cld.Value, ranks: bool) -> cld.Value:
        given = self.graph.input("given", np.int32, ["rows"])
        tokens = self.op("Where", given < 0, chosen, given)
        logprobs = self.op("LogSoftmax", logits)
        places = self.op("Min", tokens, np.int32(self.vocabulary - 1)).reshape([-1, 1])
        self.graph.output("logprobs", self.op("GatherElements", logprobs, places, axis=1))
        if ranks:
            count = min(MOST_ALTERNATIVES, self.vocabulary)
            values, ids = self.graph.node("TopK", [logprobs, [count]], outputs=2)
            self.graph.output("top_logprobs", values)
            self.graph.output("top_ids", ids)
        return tokens

    def build(self, steps: _Steps) -> cld.Program:
        logits = self.graph.input("logits", shape=["rows", self.vocabulary])
        scores = self.adjust(logits) if steps.adjusts else logits
        scores = (self.mask(scores) if steps.masks else scores).reshape(self.shape)
        if steps.is_random:
            temperature = self.setting("temperature")
            scores /= self.op("Max", temperature, 1e-5)
            if steps.top_k or steps.top_p or steps.min_p:
                scores = self.truncate(scores, steps)
            scores += self.gumbel_noise() * self.op("Sign", temperature)
        # If the logits hold NaN, no score is the best, and the token lies beyond the vocabulary.
        is_best = scores == self.reduce("ReduceMax", scores)
        tokens = self.op("Where", is_best, self.ids, np.int32(self.vocabulary))
        tokens = self.reduce("ReduceMin", tokens).reshape([-1])
        tokens = self.score(logits, tokens, steps.ranks) if steps.scores else tokens
        self.graph.output("tokens", tokens)
        padding = self.op("Shape", tokens) * np.array([0, -1]) + np.array([0, MOST_ROWS])
        self.graph.output("sampled", self.op("Pad", tokens, padding))
        return self.graph.load(batching="off")


def _floats(numbers: Iterable[float]) -> npt.NDArray[np.float32]:
    return np.fromiter(numbers, np.float32)


class Sampler:
    def __init__(self, client: cld.Client, vocabulary: int) -> None:
        self._client, self._vocabulary = client, vocabulary
        self._programs: dict[_Steps, cld.Program] = {}

    def _inputs(self, draws: Sequence[Draw], steps: _Steps) -> dict[str, npt.NDArray[Any]]:
        inputs: dict[str, npt.NDArray[Any]] = {}
        settings = [draw.sampling for draw in draws]
        if steps.adjusts:
            most = max(len(draw.adjustments) for draw in draws)
            changes = np.empty((len(draws), 16 ** -(-most.bit_length() // 4), 3), np.float32)
            for row, draw in zip(changes, draws, strict=True):
                listed = [(token, *change) for token, change in draw.adjustments.items()]
                row[:] = listed[0] if listed else (0, 1, 0)  # A repeat changes nothing.
                row[: len(listed)] = np.reshape(listed, (-1, 3))
            inputs["adjusted"] = changes[..., 0].astype(np.int32)
            inputs["penalty"], inputs["bias"] = changes[..., 1], changes[..., 2]
        if steps.masks:
            count = -(-self._vocabulary // 32)
            inputs["allowed"] = allowed = np.full((len(draws), count), 0xFFFFFFFF, np.uint32)
            for row, draw in zip(allowed, draws, strict=True):
                if draw.constraint:
                    row[:] = draw.constraint.allowed()[:count]
        if steps.is_random:
            keys = [(draw.seed + draw.position * _GOLDEN) % 2**64 for draw in draws]
            inputs["key_low"], inputs["key_high"] = np.array(keys, "u8").view("u4").reshape(-1, 2).T
            inputs["temperature"] = _floats(each.temperature for each in settings)
        if steps.top_k:
            inputs["top_k"] = _floats(each.top_k or math.inf for each in settings)
        if steps.top_p:
            inputs["top_p"] = _floats(each.top_p if each.top_p < 1 else 2 for each in settings)
        if steps.min_p:
            inputs["deepest"] = _floats(-math.log(each.min_p or 1e-30) for each in settings)
        if steps.scores:
            inputs["given"] = np.array([draw.given for draw in draws], np.int32)
        return inputs

    def submit(
        self, draws: Sequence[Draw], logits: cld.Tensor, sampled: cld.Tensor, **options: Any
    ) -> cld.Job[dict[str, npt.NDArray[Any]]]:
        """Makes a draw from each row. The tokens also go to `sampled`, for the next step."""
        random = [draw.sampling for draw in draws if draw.sampling.temperature]
        steps = _Steps(
            adjusts=any(draw.adjustments for draw in draws),
            masks=any(draw.constraint for draw in draws),
            is_random=bool(random),
            top_k=any(each.top_k for each in random),
            top_p=any(each.top_p < 1 for each in random),
            min_p=any(each.min_p for each in random),
            scores=any(draw.sampling.alternatives is not None for draw in draws),
            ranks=any(draw.sampling.alternatives for draw in draws),
        )
        if steps not in self._programs:
            self._programs[steps] = _Builder(self._client, self._vocabulary).build(steps)
        inputs: dict[str, Any] = {"logits": logits, **self._inputs(draws, steps)}
        return self._programs[steps].submit(inputs, {"sampled": sampled}, **options)


def read_tokens(results: Mapping[str, npt.NDArray[Any]], draws: Sequence[Draw]) -> list[Token]:
    """The results of the job that `Sampler.submit` started."""
    tokens = list(map(Token, results["tokens"].tolist()))
    for row, draw in enumerate(draws):
        if (count := draw.sampling.alternatives) is None:
            continue
        top = [results[name][row, :count].tolist() for name in ["top_ids", "top_logprobs"] if count]
        logprob = float(results["logprobs"][row, 0])
        tokens[row] = Token(tokens[row].id, logprob, list(zip(*top, strict=True)))
    return tokens
