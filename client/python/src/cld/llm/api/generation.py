"""A language model, from a request to the pieces of its answers."""

import asyncio
import contextlib
import random
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from functools import partial

from ..errors import RequestError
from ..loading.checkpoint import Checkpoint
from ..runtime.engine import Engine
from ..runtime.sampler import Token
from ..runtime.sequence import Event, Sequence
from ..text.answer import Answer
from ..text.grammar import Grammars, json_rule
from ..text.tools import Json
from .requests import MOST_CHOICES, ChatRequest, CompletionRequest, Generation, Tool, each_text

PIECE_SECONDS = 0.02
"""Tokens that come quicker are sent together, which spares the engine's thread the GIL."""

LONGEST_TOKEN = 256  # In characters.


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
                ready.clear()
                self._is_waiting = True
                if not self._events:
                    await ready.wait()
                self._is_waiting = False
                ready.clear()
                pause = loop.call_later(PIECE_SECONDS, ready.set)
                yield self._collect(unfinished)
                if unfinished:
                    await ready.wait()
                pause.cancel()
        finally:
            for sequence, _ in self._choices:
                sequence.is_over = True


class LanguageModel:
    """`chat` and `complete` can take a while, and are safe on any thread."""

    def __init__(self, checkpoint: Checkpoint, engine: Engine) -> None:
        self.tokenizer, self.engine = checkpoint.tokenizer, engine
        self._template = checkpoint.template
        self._grammars = Grammars(self.tokenizer, engine.vocabulary)

    def _encode(self, text: str, param: str, *, starts_document: bool = False) -> list[int]:
        if len(text) > LONGEST_TOKEN * self.engine.context:
            raise self._too_long(f"{len(text)} characters", param)
        return self.tokenizer.encode(text, starts_document=starts_document)

    def _too_long(self, size: str, param: str) -> RequestError:
        message = f"the request has {size}, and the model's context is {self.engine.context} tokens"
        return RequestError(message, param=param, code="context_length_exceeded")

    def _check_tokens(self, tokens: list[int], param: str) -> None:
        if bad := [token for token in tokens if not 0 <= token < self.engine.vocabulary]:
            message = f"token {bad[0]} is outside the vocabulary of {self.engine.vocabulary}"
            raise RequestError(message, param=param)

    def _limit(self, prompt: list[int], wanted: int | None, default: int, param: str) -> int:
        """The most tokens of a sequence, with its prompt."""
        if not prompt:
            raise RequestError("the prompt is empty", param=param)
        if len(prompt) + (1 if wanted is None else wanted) > self.engine.context:
            more = "" if wanted is None else f" and asks for up to {wanted} more"
            raise self._too_long(f"a prompt of {len(prompt)} tokens{more}", param)
        self._check_tokens(prompt, param)
        return min(len(prompt) + (default if wanted is None else wanted), self.engine.context)

    def _add_choices(
        self,
        reply: Reply,
        request: Generation,
        make: Callable[..., Sequence],
        prompt: list[int],
        answer: Callable[..., Answer],
        grammar: str | None = None,
    ) -> None:
        self._check_tokens(list(request.logit_bias), "logit_bias")
        if not grammar and (schema := request.response_format.to_schema()) is not None:
            grammar = f"start: {json_rule(schema)}"
        stops = [request.stop] if isinstance(request.stop, str) else request.stop
        seeds = random.Random(None if request.seed is None else str(request.seed))
        for number in range(request.n):
            make_one = partial(
                make,
                list(prompt),
                seed=seeds.getrandbits(64),
                stops=() if request.ignore_eos and not grammar else self.tokenizer.stops,
                constraint=self._grammars.constraint(grammar) if grammar else None,
            )
            sequence = reply.add_choice(make_one, answer(self.tokenizer, stops))
            reply.prompts += [] if number else [sequence]

    def chat(self, request: ChatRequest, key: str) -> Reply:
        if not self._template:
            raise RequestError("the model has no chat template: use /v1/completions", param="model")
        choice, syntax = request.tool_choice, self._template.tool_syntax
        tools = [tool.model_dump() for tool in request.tools]
        functions = [] if choice == "none" else [tool["function"] for tool in tools]
        if isinstance(choice, Tool):
            functions = [each for each in functions if each["name"] == choice.function.name]
        must_call = choice not in ("none", "auto")
        if must_call and not functions:
            raise RequestError("tool_choice names none of the tools", param="tool_choice")

        messages = [message.for_template() for message in request.messages]
        text = self._template.render(
            messages, tools if functions else [], request.chat_template_kwargs
        )
        prompt = self._encode(text + (syntax.opening if must_call else ""), "messages")
        wanted = request.max_completion_tokens or request.max_tokens
        make = partial(
            Sequence,
            limit=self._limit(prompt, wanted, self.engine.context, "messages"),
            sampling=request.sampling(request.top_logprobs if request.logprobs else None),
            key=key,
        )
        answer = partial(
            Answer,
            starts_text=True,
            syntax=syntax if functions else None,
            functions=[function["name"] for function in functions],
            is_call=must_call,
        )
        reply = Reply(self.engine)
        reply.most_calls = None if request.parallel_tool_calls else 1
        schema, grammar = request.response_format.to_schema(), None
        is_strict = any(tool.function.strict for tool in request.tools)
        if must_call:
            grammar = syntax.required_grammar(functions)
        elif functions and (is_strict or schema is not None):
            grammar = syntax.optional_grammar(functions, schema, self.tokenizer)
        self._add_choices(reply, request, make, prompt, answer, grammar)
        return reply

    def complete(self, request: CompletionRequest, key: str) -> Reply:
        reply, texts = Reply(self.engine), each_text(request.prompt)
        if len(texts) * request.n > MOST_CHOICES:
            raise RequestError(f"a request may have {MOST_CHOICES} choices in all", param="prompt")
        for text in texts:
            is_text = isinstance(text, str)
            prompt = self._encode(text, "prompt", starts_document=True) if is_text else text
            make = partial(
                Sequence,
                limit=self._limit(prompt, request.max_tokens, 16, "prompt"),
                sampling=request.sampling(request.logprobs),
                key=key,
                scores_prompt=request.echo and request.logprobs is not None,
            )
            self._add_choices(reply, request, make, prompt, Answer)
        return reply
