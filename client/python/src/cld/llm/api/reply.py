"""Carries the tokens of a request from the engine's thread to the event loop, as text."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from functools import partial

from ..errors import RequestError
from ..runtime.engine import Engine
from ..runtime.sampler import Token
from ..runtime.sequence import Event, Sequence
from ..text.answer import Answer
from ..text.tools import Json

# Tokens that come quickly are sent together, which spares the engine's thread the GIL.
SHORTEST_PAUSE = 0.02  # Seconds, between two pieces of a reply.
MOST_PIECES_A_SECOND = 800  # Of all replies together.


@dataclass
class Piece:
    """The next part of one choice."""

    index: int
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    finish_reason: str | None = None


class Reply:
    """The choices of one request, while they are generated."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._choices: list[tuple[Sequence, Answer]] = []
        self._events: deque[tuple[int, Event]] = deque()
        self._wake: Callable[[], object] = lambda: None
        self._is_waiting = False
        self.most_calls: int | None = None
        self.prompts: list[Sequence] = []
        """The first choice of each prompt."""
        self.generated = 0

    def add_choice(self, make: Callable[..., Sequence], answer: Answer) -> Sequence:
        sequence = make(emit=partial(self._emit, len(self._choices)))
        self._choices.append((sequence, answer))
        return sequence

    def prompt_of(self, index: int) -> list[int]:
        sequence, _ = self._choices[index]
        return sequence.tokens[: sequence.prompt_length]

    def _emit(self, index: int, event: Event) -> None:
        self._events.append((index, event))
        if self._is_waiting or not isinstance(event, Token):
            self._is_waiting = False
            with contextlib.suppress(RuntimeError):  # The event loop has ended.
                self._wake()

    def _collect(self, unfinished: dict[int, int]) -> list[Piece]:
        """`unfinished` has, for each choice, how many tokens of its prompt are still to come."""
        pieces: dict[int, Piece] = {}
        for _ in range(len(self._events)):
            index, event = self._events.popleft()
            if isinstance(event, RequestError):
                raise event
            if index not in unfinished:
                continue
            piece, (sequence, answer) = pieces.setdefault(index, Piece(index)), self._choices[index]
            if not isinstance(event, Token):
                piece.finish_reason = event
            elif unfinished[index]:
                unfinished[index] -= 1
                piece.tokens.append(event)
            else:
                self.generated += 1
                if event.id not in sequence.stops:
                    piece.tokens.append(event)
                    answer.add(event.id)
                if answer.has_stopped:
                    sequence.is_over, piece.finish_reason = True, "stop"
            if piece.finish_reason:
                del unfinished[index]
        for piece in pieces.values():
            _, answer = self._choices[piece.index]
            piece.text, calls = answer.finish() if piece.finish_reason else (answer.take(), [])
            piece.calls = calls[: self.most_calls]
            if calls and piece.finish_reason == "stop":
                piece.finish_reason = "tool_calls"
        return list(pieces.values())

    async def pieces(self) -> AsyncGenerator[list[Piece], None]:
        """Starts the sequences. Closing the generator cancels them."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        self._wake = partial(loop.call_soon_threadsafe, ready.set)
        unfinished = {}
        try:
            for index, (sequence, _) in enumerate(self._choices):
                unfinished[index] = sequence.prompt_length - sequence.emitted
                if sequence.emitted < sequence.limit:
                    self._engine.submit(sequence)
                else:
                    sequence.end("length")
            while unfinished:
                # The first event wakes this task, and after each batch only an ending cuts the
                # pause short.
                ready.clear()
                self._is_waiting = True
                if not self._events:
                    await ready.wait()
                self._is_waiting = False
                ready.clear()
                seconds = max(SHORTEST_PAUSE, self._engine.running / MOST_PIECES_A_SECOND)
                pause = loop.call_later(seconds, ready.set)
                yield self._collect(unfinished)
                if unfinished:
                    await ready.wait()
                pause.cancel()
        finally:
            for sequence, _ in self._choices:
                sequence.is_over = True
