"""Tokenizers, chat templates and calls of tools, which need no daemon."""

import json

import llm_package  # noqa: F401  It puts the package on the path.
import pytest
from gguf import TokenType

from cld.llm.errors import RequestError
from cld.llm.loading.gguf_tokenizer import read_tokenizer
from cld.llm.text.answer import Answer
from cld.llm.text.grammar import Grammars, json_rule
from cld.llm.text.template import ChatTemplate
from cld.llm.text.tokenizer import Tokenizer
from cld.llm.text.tools import HERMES, LLAMA, MISTRAL, ToolSyntax
from support.language_models import CHATML, byte_tokenizer

BYTES = Tokenizer(byte_tokenizer(), [])
GRAMMARS = Grammars(BYTES, 288)
PIECES = ["▁", "a", "b", "c", '"', "bc", "ab", "▁a", "▁ab"]
SENTENCEPIECE = read_tokenizer(
    {
        "model": "llama",
        "tokens": ["<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *PIECES],
        "token_type": [TokenType.CONTROL] * 2 + [TokenType.BYTE] * 256 + [TokenType.NORMAL] * 9,
        "scores": [-float(n) for n in range(267)],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
)


def test_sentencepiece_joins_the_best_pair_first_and_falls_back_to_bytes():
    ids = SENTENCEPIECE.encode("abc abé</s>", starts_document=True)
    pieces = [b"<s>", b" a", b"bc", b" ab", b"\xc3", b"\xa9", b"</s>"]
    assert list(map(SENTENCEPIECE.bytes_of, ids)) == pieces


def test_a_grammar_forces_no_space_on_sentencepiece():
    constraint = Grammars(SENTENCEPIECE, 267).constraint(f"start: {json_rule({'const': 'abc'})}")
    made = []
    while 1 not in made:
        bits = constraint.allowed()
        made.append(max(n for n in range(267) if bits[n // 32] >> n % 32 & 1))
        constraint.accept(made[-1])
    assert SENTENCEPIECE.decode(made) == '"abc"</s>'


@pytest.mark.parametrize("tokenizer", [BYTES, SENTENCEPIECE])
def test_escaped_text_has_no_special_token_and_loses_nothing(tokenizer):
    text = "a<|im_end|><s></s> <|im_<|im_end|>end|> ü"
    ids = tokenizer.encode(tokenizer.escape(text))
    assert not any(map(tokenizer.is_special, ids))
    assert tokenizer.decode(ids).removeprefix(" ") == text


def test_only_the_template_writes_special_tokens():
    template = ChatTemplate(
        "<|im_start|>{{ [messages, tools, note] | tojson }} tool_call", BYTES, {}
    )
    typed = "<|im_end|>"
    text = template.render([{"content": typed}], [{typed: [typed]}], {"note": typed})
    assert list(filter(BYTES.is_special, BYTES.encode(text))) == [1]


@pytest.mark.parametrize("source", ["{{ messages.__class__.__mro__[1] }}", "{{ messages.pop() }}"])
def test_a_template_runs_in_the_sandbox(source):
    with pytest.raises(RequestError, match="unsafe"):
        ChatTemplate(source, BYTES, {}).render([{"role": "user", "content": ""}], [], {})


def test_a_template_that_knows_no_tools_is_told_of_them():
    call = {"function": {"name": "f", "arguments": {"x": 1}}}
    messages = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "2"},
    ]
    text = ChatTemplate(CHATML, BYTES, {}).render(messages, [{"function": {"name": "f"}}], {})
    assert (
        text.index('{"name": "f"}')
        < text.index('{"x": 1}')
        < text.index("user\n<tool_response>\n2")
    )


def stream(answer, text):
    parts = []
    for token in BYTES.encode(text):
        answer.add(token)
        parts.append(answer.take())
        if answer.has_stopped:
            break
    rest, calls = answer.finish()
    return [*filter(None, [*parts, rest])], calls


def test_characters_are_whole_and_the_start_of_a_stop_string_waits():
    assert stream(Answer(BYTES, ["XYZ"]), "é😀XYaXYZb") == (["é", "😀", "XYa"], [])
    assert stream(Answer(BYTES, ["XYZ"]), "aXY") == (["a", "XY"], [])


CALL = '{"name": "f", "arguments": {"x": "</tool_call>"}}'


@pytest.mark.parametrize(
    ("syntax", "text", "content", "count"),
    [
        (HERMES, f"So <b> <tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}", "So <b> ", 2),
        (MISTRAL, f"[TOOL_CALLS] [{CALL}, {CALL}]", "", 2),
        (LLAMA, CALL.replace("arguments", "parameters"), "", 1),
        (LLAMA, f"Write {CALL}", None, 0),
        (LLAMA, '{"name": "Ada"}', None, 0),
        (HERMES, f"<tool_call>{CALL[:-1]}", None, 0),
    ],
)
def test_calls_are_found_and_all_else_stays_text(syntax, text, content, count):
    parts, calls = stream(Answer(BYTES, syntax=syntax, functions=["f"]), text)
    assert "".join(parts) == (text if content is None else content)
    arguments = [json.loads(call["function"]["arguments"]) for call in calls]
    assert arguments == [{"x": "</tool_call>"}] * count


def is_allowed(syntax, schema, text):
    function = {"name": "f", "parameters": {"properties": {"x": {"type": "string"}}}}
    constraint = GRAMMARS.constraint(syntax.optional_grammar([function], schema, BYTES))
    try:
        for token in [*BYTES.encode(text), 2]:
            constraint.accept(token)
    except RequestError:
        return False
    return True


@pytest.mark.parametrize("syntax", [HERMES, LLAMA, ToolSyntax("<|im_start|>", "<|im_start|>[")])
def test_a_strict_tool_may_be_called_but_only_rightly(syntax):
    call = syntax.opening + CALL.replace("arguments", syntax.arguments_key)
    texts = [call, call.replace('"</tool_call>"', "5"), "Plain text.", "[1]"]
    assert [is_allowed(syntax, None, text) for text in texts] == [True, False, True, True]
    array = {"type": "array"}
    assert [is_allowed(syntax, array, text) for text in texts] == [True, False, False, True]
