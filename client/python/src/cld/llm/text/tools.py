"""The ways in which models write calls of tools."""

import json
import random
import re
import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .grammar import json_rule
from .tokenizer import Tokenizer

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class ToolSyntax:
    """A call is a JSON object with a name and arguments, after a marker."""

    marker: str
    """Empty if calls can only be the whole answer."""
    opening: str
    """All that comes before the first call's object."""
    arguments_key: str = "arguments"

    def start_of_calls(self, text: str) -> int | None:
        """Where calls begin in an answer, or might once more text has come."""
        if not self.marker:
            return 0 if text.lstrip()[:1] in ("", "{") else None
        return text.find(self.marker) if self.marker in text else None

    def _call_rules(self, functions: Sequence[Json]) -> list[str]:
        rules = [f"call: {' | '.join(f'call_{n}' for n in range(len(functions)))}"]
        for n, function in enumerate(functions):
            head = f'{{"name": {json.dumps(function["name"])}, "{self.arguments_key}": '
            schema = function.get("parameters") or {"additionalProperties": False}
            rules.append(f'call_{n}: {json.dumps(head)} arguments_{n} "}}"')
            rules.append(f"arguments_{n}: {json_rule({'type': 'object', **schema})}")
        return rules

    def required_grammar(self, functions: Sequence[Json]) -> str:
        """One call of one of the functions, from after the opening."""
        return "\n".join(["start: call", *self._call_rules(functions)])

    def optional_grammar(
        self, functions: Sequence[Json], schema: Json | None, tokenizer: Tokenizer
    ) -> str:
        """One call, or else an answer: JSON that follows the schema, or any text."""
        special = list(filter(tokenizer.is_special, tokenizer.encode(self.marker)))
        marker = f"<[{special[0]}]>" if special else json.dumps(self.marker) if self.marker else ""
        if schema is not None:
            rules = [f"answer: {json_rule(schema)}", f"lead: {marker}"]
        elif self.marker:
            lead = "lead" if special else "lead[lazy]"  # Any text holds no special token.
            rules = ["answer: TEXT", f"{lead}: TEXT {marker}", r"TEXT: /(.|\n)*/"]
        else:
            rules = [r"answer: /\s*[^{\s](.|\n)*/"]
        start = (
            r"start: answer | lead /[\s\[]{1,2}/? call" if self.marker else "start: answer | call"
        )
        return "\n".join([start, *rules, *self._call_rules(functions)])


HERMES = ToolSyntax("<tool_call>", "<tool_call>\n")
MISTRAL = ToolSyntax("[TOOL_CALLS]", "[TOOL_CALLS][")
LLAMA = ToolSyntax("", "", "parameters")

_BEFORE_A_CALL = re.compile(r"(<tool_call>|\[TOOL_CALLS\]|[\s\[])*")
_AFTER_A_CALL = re.compile(r"(</tool_call>|[\s\],;])*")


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _read_call(text: str, names: Collection[str]) -> tuple[Json, str]:
    """The call with which the text starts, and the rest. Raises ValueError if there is none."""
    call, end = json.JSONDecoder().raw_decode(text)
    if not isinstance(call, dict) or call.get("name") not in list(names):
        raise ValueError
    arguments = call.get("arguments") or call.get("parameters") or {}
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise ValueError
    # Mistral's template takes no other form of id.
    identifier = "".join(random.choices(string.ascii_letters + string.digits, k=9))
    function = {"name": call["name"], "arguments": _to_json(arguments)}
    return {"id": identifier, "type": "function", "function": function}, text[end:]


def parse_calls(text: str, marker: str, names: Collection[str]) -> tuple[list[Json], str]:
    """The calls of these functions in OpenAI's form, and all else as text.

    A call starts the text, or follows a marker or another call.
    """
    calls, others = [], []
    while text:
        try:
            call, text = _read_call(_BEFORE_A_CALL.sub("", text, count=1), names)
        except (ValueError, RecursionError):
            end = text.find(marker, 1) if marker and marker in text[1:] else len(text)
            others.append(text[:end])
            text = text[end:]
        else:
            calls.append(call)
            text = _AFTER_A_CALL.sub("", text, count=1)
    return calls, "".join(others)


def spell_out_tools(messages: Sequence[Json], tools: Sequence[Json]) -> list[Json]:
    """Writes tools, calls and results into plain messages, for a template that knows no tools.

    A result joins the user's messages beside it, since many templates want roles to alternate.
    """
    plain: list[Json] = []
    last_role = None
    for message in messages:
        role, parts = message["role"], [message["content"]]
        for call in message.get("tool_calls", []):
            parts.append(f"<tool_call>\n{_to_json(call['function'])}\n</tool_call>")
        if role == "tool":
            role, parts = "user", [f"<tool_response>\n{message['content']}\n</tool_response>"]
        if "tool" in (last_role, message["role"]) and plain and plain[-1]["role"] == role:
            parts.insert(0, plain.pop()["content"])
        last_role = message["role"]
        rest = {key: value for key, value in message.items() if not key.startswith("tool_")}
        plain.append({**rest, "role": role, "content": "\n".join(filter(None, parts))})
    if tools:
        lines = [plain.pop(0)["content"], ""] if plain[0]["role"] == "system" else []
        lines += [
            "You can call these functions:",
            *(_to_json(tool["function"]) for tool in tools),
            "To call one, answer in this form:",
            '<tool_call>\n{"name": NAME, "arguments": JSON_OBJECT}\n</tool_call>',
        ]
        plain.insert(0, {"role": "system", "content": "\n".join(lines)})
    return plain
