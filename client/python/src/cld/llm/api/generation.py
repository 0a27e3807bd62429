"""A language model, which turns a request into the sequences of its reply."""

import random
from collections.abc import Callable
from functools import partial

from ..errors import RequestError
from ..loading.checkpoint import Checkpoint
from ..runtime.engine import Engine
from ..runtime.sequence import Sequence
from ..text.answer import Answer
from ..text.grammar import Grammars, json_rule
from .reply import Reply
from .requests import MOST_CHOICES, ChatRequest, CompletionRequest, Generation, Tool, each_text

LONGEST_TOKEN = 256  # In characters.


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
        for token in [min(tokens, default=0), max(tokens, default=0)]:
            if not 0 <= token < self.engine.vocabulary:
                message = f"token {token} is outside the vocabulary of {self.engine.vocabulary}"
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
