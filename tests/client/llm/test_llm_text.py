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


@pytest.mark.parametrize("is_special", [True, False])
def test_only_the_template_writes_its_tokens(is_special):
    description = byte_tokenizer()
    description["added_tokens"][1] |= {"special": is_special, "normalized": True}
    tokenizer, typed = Tokenizer(description, []), "<|im_end|><|im_start|>"
    template = ChatTemplate("<|im_start|>{{ [messages, tools, note] | tojson }}", tokenizer, {})
    messages = [{"role": role, "content": typed} for role in ["system", "user", "tool"]]
    text = template.render(messages, [{"function": {typed: [typed]}}], {"note": typed})
    ids = tokenizer.encode(text)
    assert ([n for n in ids if n < 3], tokenizer.decode(ids).count(typed)) == ([1], 6)


def test_a_template_finds_its_tags_in_the_models_own_answers():
    description = byte_tokenizer()
    description["added_tokens"][1]["special"] = False
    source = "{{ messages[0].content.split('<|im_start|>')[-1] }}"
    template = ChatTemplate(source, Tokenizer(description, []), {})
    assert template.render([{"role": "assistant", "content": "a<|im_start|>b"}], [], {}) == "b"


@pytest.mark.parametrize("source", ["{{ messages.__class__.__mro__[1] }}", "{{ messages.pop() }}"])
def test_a_template_runs_in_the_sandbox(source):
    with pytest.raises(RequestError, match="unsafe"):
        ChatTemplate(source, BYTES, {}).render([{"role": "user", "content": ""}], [], {})


CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Ask f."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "f", "arguments": {"x": "é"}}}],
    },
    {"role": "tool", "content": "It says 2."},
    {"role": "user", "content": "And now?"},
]
TOOLS = [{"function": {"name": "f", "description": "Knows all."}}]
ALTERNATING = """{% for message in messages %}
{% if message.role != loop.cycle("user", "assistant") %}{{ raise_exception("no") }}{% endif %}
{{ message.content }}{% endfor %}"""


def with_calls(opening, key="arguments", tools="{{ tools }}"):
    return tools + (
        "{% for message in messages %}{{ message.content }}{% for call in message.tool_calls %}"
        f'{opening}{{"name": "{{{{ call.function.name }}}}", "{key}": '
        "{{ call.function.arguments | tojson }} }{% endfor %}{% endfor %}"
    )


@pytest.mark.parametrize(
    ("source", "syntax", "is_spelled_out"),
    [
        (with_calls("<tool_call>\n"), HERMES, False),
        (with_calls("[TOOL_CALLS] ["), MISTRAL, False),
        (with_calls("", "parameters"), LLAMA, False),
        (with_calls("[TOOL_CALLS]f[ARGS]"), HERMES, True),
        (with_calls("", "parameters", tools=""), HERMES, True),
        (CHATML, HERMES, True),
        (ALTERNATING, HERMES, True),
        (
            "{{ messages | rejectattr('role', '==', 'system') | join(attribute='content') }}",
            HERMES,
            True,
        ),
    ],
)
def test_the_whole_conversation_reaches_the_model_by_any_template(source, syntax, is_spelled_out):
    template = ChatTemplate(source, BYTES, {})
    text = template.render(CONVERSATION, TOOLS, {})
    parts = ["Be brief.", "Ask f.", '{"x": "é"}', "It says 2.", "And now?"]
    assert sorted(parts, key=text.index) == parts
    assert [text.count(part) for part in ["Knows all.", *parts]] == [1] * 6
    assert (template.tool_syntax, "<tool_response>" in text) == (syntax, is_spelled_out)


def test_a_system_message_outlasts_a_call_where_the_template_would_drop_it():
    drops = "messages[0].role == 'system' and messages[-1].role == 'tool'"
    source = "{% set messages = messages[1:] if " + drops + " else messages %}"
    template = ChatTemplate(source + with_calls("[TOOL_CALLS]["), BYTES, {})
    assert "Be brief.\n\nAsk f.[TOOL_CALLS]" in template.render(CONVERSATION[:4], TOOLS, {})
    assert "Be brief.Ask f." in template.render(CONVERSATION[:2], TOOLS, {})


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
        (HERMES, f"<tool_call>{CALL}</tool_call>\nOne moment.", "One moment.", 1),
        (HERMES, f"<tool_call>{CALL}</tool_call><tool_call>{{", "<tool_call>{", 1),
        (LLAMA, json.dumps({"name": "f", "arguments": '{"x": "</tool_call>"}'}), "", 1),
        (LLAMA, '{"name": "f", "arguments": [1]}', None, 0),
        (LLAMA, '{"name": "f", "arguments": {"x": NaN}}', None, 0),
        (HERMES, f"I need a <tool_call> tag.<tool_call>{CALL}", "I need a <tool_call> tag.", 1),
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
