"""Chat templates. They come with a model, from a stranger, so they run in Jinja's sandbox."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from ..errors import ModelError, RequestError
from .tokenizer import Tokenizer
from .tools import HERMES, LLAMA, MISTRAL, Json, spell_out_tools


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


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
        self._tokenizer, self._tokens = tokenizer, tokens
        self._knows_tools = "tool_call" in source or MISTRAL.marker in source
        self.tool_syntax = next(
            (syntax for syntax in (HERMES, MISTRAL) if syntax.marker in source),
            LLAMA if self._knows_tools else HERMES,
        )

    def _escape(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._escape, value))
        return self._tokenizer.escape(value) if isinstance(value, str) else value

    def render(self, messages: Sequence[Json], tools: Sequence[Json], variables: Json) -> str:
        """The prompt for the assistant's next turn. Only the template's own tokens are special."""
        if not self._knows_tools:
            messages, tools = spell_out_tools(messages, tools), []
        given = {**variables, "messages": list(messages), "tools": list(tools) or None}
        try:
            return self._template.render(
                {**self._escape(given), **self._tokens, "add_generation_prompt": True}
            )
        except Exception as error:  # A template can raise whatever Python can.
            reason = f"the model's chat template refuses these messages: {error}"
            raise RequestError(reason, param="messages") from None
