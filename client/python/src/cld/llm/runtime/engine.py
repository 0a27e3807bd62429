"""Runs a model's sequences in batches, on a thread of its own.

A step is either the next token of every sequence, or a chunk of one prompt, and the two kinds take
turns. Steps are padded to a few sizes, so that their plans are made once.

The device never waits for the host. A sampled token stays on the device, and the step that reads
it is submitted before the host learns the token. While that step runs, the host takes the token
and prepares the next draw, whose penalties and grammar depend on it.

All that is on the device can be computed again from the sequences' tokens. That is the one answer
to a restart of the daemon, to a worker's death and to a lack of memory.
"""

import contextlib
import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

import cld

from ..errors import RequestError
from ..loading.checkpoint import Checkpoint
from .cache import Cache
from .chunks import Chunks
from .network import MOST_ROWS, PAGE, cache_type, load_network, vocabulary_of
from .sampler import NO_DRAW, Draw, Sampler, read_tokens
from .sequence import Sequence
from .step_inputs import Inputs, next_tokens, prompt_chunk

MOST_CONTEXT = 1 << 17  # PagedAttention's.
MOST_WAITING = 1024
PATIENCE_SECONDS = 60  # For a daemon that is gone.

log = logging.getLogger("cld-llm")


@dataclass(frozen=True)
class Settings:
    context: int | None = None
    batch: int = 64
    idle_seconds: float = 60
    priority: Literal["low", "normal", "high"] = "normal"


class Step(NamedTuple):
    """A job of the network, and the job that draws from its logits."""

    forward: cld.Job[Any]
    length: int
    """The tokens of each sequence, before padding."""
    owners: list[Sequence]
    draws: list[Draw]
    sample: cld.Job[Any] | None


class Engine:
    def __init__(
        self,
        client: cld.Client,
        checkpoint: Checkpoint,
        settings: Settings,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.vocabulary = vocabulary_of(checkpoint)
        self.context = min(settings.context or checkpoint.config.context, MOST_CONTEXT)
        self._client, self._settings = client, settings
        self._options: dict[str, Any] = {"priority": settings.priority}
        self._network = load_network(client, checkpoint, progress)
        self._sampler = Sampler(client, self.vocabulary)
        self._cache = Cache(client, checkpoint.config, cache_type(checkpoint), self._options)
        self._chunks = Chunks(client.device)
        self._inbox: queue.SimpleQueue[Sequence | None] = queue.SimpleQueue()
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []
        self._seats = settings.batch  # Fewer while the cache is too small for that many.
        self._prompt_clock = 0  # Tokens of prompts that have been read.
        self._prompt_goes_next = True
        self._failing_since: float | None = None
        self._is_closed = False
        self._last_step: Step | None = None
        self._last_forward: cld.Job[Any] | None = None
        self._tensors: dict[str, cld.Tensor] = {}  # They pass between the network and the sampler.
        self._thread = threading.Thread(target=self._serve, name="cld-llm-engine", daemon=True)
        self._thread.start()

    def submit(self, sequence: Sequence) -> None:
        """To cancel the sequence, set its `is_over`."""
        if self._inbox.qsize() + len(self._waiting) >= MOST_WAITING:
            message = f"{MOST_WAITING} requests are waiting already"
            raise RequestError(message, status=429, code="rate_limit_exceeded")
        self._inbox.put(sequence)

    @property
    def running(self) -> int:
        """The number of sequences in the batch."""
        return len(self._running)

    def close(self) -> None:
        self._is_closed = True
        self._inbox.put(None)

    # Which sequences run

    def _receive(self) -> None:
        """With nothing to do it waits, and gives the cache back if that takes long."""
        is_idle = not (self._running or self._waiting or self._last_step)
        try:
            while is_idle or not self._inbox.empty():
                timeout = self._settings.idle_seconds if self._cache.size else None
                if sequence := self._inbox.get(timeout=timeout):
                    self._waiting.append(sequence)
                is_idle = False
        except queue.Empty:
            self._clear_device()
            self._forget_limits()

    def _admit(self) -> None:
        for sequence in [each for each in self._running if each.is_over]:
            self._unseat(sequence)
            self._seats = self._settings.batch
        while self._waiting and len(self._running) < self._seats:
            if not (sequence := self._waiting.popleft()).is_over:
                sequence.due = self._prompt_clock + len(sequence.tokens)
                self._running.append(sequence)

    def _unseat(self, sequence: Sequence) -> None:
        self._cache.share(sequence.holding, sequence.tokens, sequence.computed)
        self._cache.release(sequence.holding)
        self._running.remove(sequence)
        sequence.start_over()

    def _make_room(self) -> None:
        """The newest sequence waits until another has ended. A lone sequence can never fit."""
        self._unseat(sequence := self._running[-1])
        self._seats = max(len(self._running), 1)
        if self._running:
            self._waiting.appendleft(sequence)
            return
        message = f"the device or the quota has no room for {len(sequence.tokens)} tokens"
        sequence.end(RequestError(message, status=503, code="out_of_memory"))
        self._forget_limits()

    def _choose(self) -> tuple[list[Sequence], int]:
        """The sequences of the next step, and how many tokens each of them has in it."""
        decoding, reading = [], []
        for sequence in self._running:
            if (length := sequence.length) - sequence.computed > 1:
                reading.append(sequence)
            elif length < sequence.limit:
                decoding.append(sequence)
        reads = bool(reading) and (self._prompt_goes_next or not decoding)
        self._prompt_goes_next = not reads
        if not reads:
            return decoding, 1

        sequence = min(reading, key=lambda each: each.due)
        if not sequence.is_scoring:
            reused = PAGE * self._cache.reuse(sequence.holding, sequence.tokens)
            sequence.computed += reused
            if len(sequence.tokens) == sequence.prompt_length:
                sequence.reused = min(sequence.reused + reused, sequence.computed)
        most = self._chunks.most(others_wait=bool(decoding))
        most = min(most, MOST_ROWS) if sequence.is_scoring else most
        return [sequence], min(sequence.length - sequence.computed, most)

    # Steps

    def _forward(self, inputs: Inputs) -> cld.Job[Any]:
        self._tensors = self._tensors or {
            "logits": self._client.zeros([1, self.vocabulary], resizable=True),
            "sampled": self._client.zeros([MOST_ROWS], np.int32),
        }
        return self._network.submit(
            {**inputs, "sampled": self._tensors["sampled"], **self._cache.tensors},
            {"logits": self._tensors["logits"], **self._cache.tensors},
            **self._options,
        )

    def _start_step(self, sequences: list[Sequence], count: int) -> None:
        # Each row of logits gives the token at a position of its owner.
        if count == 1:
            inputs, owners = next_tokens(sequences), sequences
            positions = [sequence.computed + 1 for sequence in sequences]
        else:
            (sequence,) = sequences
            inputs = prompt_chunk(sequence, count, self._chunks.padded(count))
            positions = [sequence.computed + row + 1 for row in inputs["rows"][:count].tolist()]
            owners = sequences * len(positions)
            self._prompt_clock += count
        forward = self._last_forward = self._forward(inputs)
        for sequence in sequences:
            sequence.computed += count

        self._finish_step()
        draws = list(map(Sequence.draw, owners, positions))
        for row, (sequence, draw) in enumerate(zip(owners, draws, strict=True)):
            if draw is not NO_DRAW and draw.given < 0:
                sequence.pending_row = row
        sample = None
        if any(draw is not NO_DRAW for draw in draws):
            padded = draws + [NO_DRAW] * (len(inputs["rows"]) - len(draws))
            sample = self._sampler.submit(padded, **self._tensors, **self._options)
        self._last_step = Step(forward, count, owners, draws, sample)
        for sequence in sequences:
            self._cache.share(sequence.holding, sequence.tokens, sequence.computed)

    def _finish_step(self) -> None:
        """Waits for the last step, and hands out its tokens."""
        if not (step := self._last_step):
            return
        self._last_step = None
        step.forward.result()
        if step.length > 1:
            self._chunks.measure(step.length, step.forward.device_seconds)
        tokens = read_tokens(step.sample.result(), step.draws) if step.sample else []
        self._failing_since = None
        for sequence, draw, token in zip(step.owners, step.draws, tokens, strict=False):
            if draw is NO_DRAW or sequence.is_over:
                continue
            if token.id < self.vocabulary and not math.isnan(token.logprob or 0):
                sequence.accept(token)
            else:
                sequence.end(RequestError("the model's logits are not numbers", status=500))

    def _advance(self) -> None:
        self._admit()
        sequences, count = self._choose()
        if not sequences:
            self._finish_step()
        elif all(self._cache.reserve(each.holding, each.computed + count) for each in sequences):
            self._start_step(sequences, count)
        elif self._last_step:
            self._finish_step()
            self._prompt_goes_next = count > 1
        else:
            self._make_room()

    # Failures

    def _clear_device(self) -> None:
        # The step after a failed one would keep the old cache, and so the room for a new cache.
        if self._last_forward:
            self._last_forward.cancel()
            with contextlib.suppress(cld.Error):
                self._last_forward.result()
        self._last_forward = None
        self._cache.clear()
        self._tensors.clear()
        self._last_step = None
        for sequence in self._running:
            sequence.start_over()

    def _forget_limits(self) -> None:
        self._cache.most_pages = None
        self._chunks.forget_limit()

    def _fail_all(self, error: RequestError) -> None:
        for sequence in [*self._running, *self._waiting]:
            sequence.end(error)
        self._failing_since = None
        self._forget_limits()

    def _recover(self, error: Exception) -> None:
        size = self._cache.size
        self._clear_device()
        if isinstance(error, cld.OverQuotaError | cld.NoMemoryError):
            self._cache.most_pages = size * 7 // 8
            self._chunks.halve_limit()
            if self._cache.most_pages < 2:
                self._fail_all(RequestError(str(error), status=503, code="out_of_memory"))
        elif isinstance(error, cld.Error) and error.can_retry:
            if self._failing_since is None:
                self._failing_since = time.monotonic()
                log.warning("%s; requests will go on from their text", error)
            elif time.monotonic() > self._failing_since + PATIENCE_SECONDS:
                self._fail_all(RequestError(str(error), status=503))
            time.sleep(0.1)
        else:
            log.error("a step failed: %s", error, exc_info=not isinstance(error, cld.Error))
            self._fail_all(RequestError(str(error), status=500))

    def _serve(self) -> None:
        while not self._is_closed:
            self._receive()
            try:
                self._advance()
            except Exception as error:
                self._recover(error)
