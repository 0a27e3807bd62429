"""Chat templates. They come with a model, from a stranger, so they run in Jinja's sandbox."""

import contextlib
import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from ..errors import ModelError, RequestError
from .tokenizer import Escape, Tokenizer
from .tools import HERMES, LLAMA, MISTRAL, Json, ToolSyntax, spell_out_tools

# A template shows what it can do by what it makes of these.
_RULES = {"role": "system", "content": "RULES"}
_QUESTION = {"role": "user", "content": "question"}
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}}
_FUNCTION = {"name": "probe", "description": "PURPOSE", "parameters": _PARAMETERS}
_CALL = {
    "id": "123456789",
    "type": "function",
    "function": {"name": "probe", "arguments": {"x": "y"}},
}
_ROUND_OF_CALLS: list[Json] = [
    _QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "RESULT", "tool_call_id": _CALL["id"]},
]


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _escaped(value: Any, escape: Escape) -> Any:
    if isinstance(value, dict):
        return {escape(key): _escaped(item, escape) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item, escape) for item in value]
    return escape(value) if isinstance(value, str) else value


def _without_system(messages: Sequence[Json]) -> list[Json]:
    """System messages become the start of the user's next message."""
    plain: list[Json] = []
    texts: list[str] = []
    for message in messages:
        if message["role"] == "system":
            texts.append(message["content"])
        elif message["role"] == "user":
            plain.append({**message, "content": "\n\n".join([*texts, message["content"]])})
            texts = []
        else:
            plain.append(message)
    return [*plain, {"role": "user", "content": "\n\n".join(texts)}] if texts else plain


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer, tokens: Mapping[str, str]) -> None:
        """`tokens` has the texts of `bos_token` and `eos_token`."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_raise_exception, strftime_now=time.strftime)
        # These tags only mark the assistant's turns for training.
        source = re.sub(r"({%-?)\s*(end)?generation\s*(-?%})", r"\1 set _ = 0 \3", source)
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template is not valid: {error}") from None
        self._tokens = tokens
        self._escape_special = tokenizer.escape
        self._escape_tags = tokenizer.escape_with_tags(source)
        # By the last message's role: Mistral's drop the system message after a tool's result.
        self._keeps_system = {
            turns[-1]["role"]: "RULES" in self._probe([_RULES, *turns])
            for turns in [[_QUESTION], _ROUND_OF_CALLS]
        }
        self._own_syntax = self._find_syntax()
        self.tool_syntax = self._own_syntax or HERMES

    def _render(self, messages: Sequence[Json], tools: Sequence[Json], variables: Json) -> str:
        given = {"messages": messages, "tools": tools or None, "add_generation_prompt": True}
        return self._template.render({**variables, **self._tokens, **given})

    def _probe(self, messages: Sequence[Json], tools: Sequence[Json] = ()) -> str:
        """The prompt without white space, or nothing if the template refuses."""
        with contextlib.suppress(Exception):
            return "".join(self._render(messages, tools, {}).split())
        return ""

    def _find_syntax(self) -> ToolSyntax | None:
        """None if the template drops tools or results, or writes calls in an unknown way."""
        text = self._probe(_ROUND_OF_CALLS, [{"type": "function", "function": _FUNCTION}])
        for syntax in (HERMES, MISTRAL, LLAMA):
            call = f'{syntax.opening.strip()}{{"name":"probe","{syntax.arguments_key}":{{"x":"y"}}'
            if all(part in text for part in ["PURPOSE", call, "RESULT"]):
                return syntax
        return None

    def _escape_message(self, message: Json) -> Any:
        """Templates look for tags such as </think> in the model's own answers."""
        is_answer = message["role"] == "assistant"
        return _escaped(message, self._escape_special if is_answer else self._escape_tags)

    def render(self, messages: Sequence[Json], tools: Sequence[Json], variables: Json) -> str:
        """The prompt for the assistant's next turn. Only the template's own tokens are special."""
        try:
            messages = list(map(self._escape_message, messages))
            tools, variables = _escaped([tools, variables], self._escape_tags)
            if not self._own_syntax:
                messages, tools = spell_out_tools(messages, tools), []
            if not self._keeps_system["tool" if messages[-1]["role"] == "tool" else "user"]:
                messages = _without_system(messages)
            return self._render(messages, tools, variables)
        except Exception as error:  # A template can raise whatever Python can.
            reason = f"the model's chat template refuses these messages: {error}"
            raise RequestError(reason, param="messages") from None
