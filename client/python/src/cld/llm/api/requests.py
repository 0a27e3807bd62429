"""The bodies of OpenAI's requests. A field that is null has its default."""

import json
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field

from ..errors import RequestError
from ..runtime.sampler import MOST_ALTERNATIVES, Sampling
from ..text.tools import Json

MOST_CHOICES = 128

Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]  # Or each token of a prompt is an error.
Texts = str | Items[str] | Items[int] | Items[Items[int]]
Stop = Annotated[str, Field(min_length=1, max_length=256)]


class Body(pydantic.BaseModel):
    """Unknown fields are ignored, since clients send those of other servers."""

    model_config = pydantic.ConfigDict(strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class Function(Body):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Json = {}
    strict: bool = Field(default=False, exclude=True)


class Tool(Body):
    type: Literal["function"]
    function: Function


class CalledFunction(Body):
    name: str
    arguments: str | Json


class ToolCall(Body):
    id: str = ""
    function: CalledFunction

    def for_template(self) -> Json:
        """Templates want the arguments as an object."""
        arguments = self.function.arguments
        try:
            arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            message = f"the arguments of a call of {self.function.name} are not JSON"
            raise RequestError(message, param="messages") from None
        function = {"name": self.function.name, "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function}


class TextPart(Body):
    type: Literal["text"]
    text: str


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[TextPart] | str = ""
    name: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: str = ""

    def for_template(self) -> Json:
        content = self.content
        optional = {
            "name": self.name,
            "tool_calls": [call.for_template() for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
        }
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": content if isinstance(content, str) else "\n".join(p.text for p in content),
            **{key: value for key, value in optional.items() if value},
        }


class NamedSchema(Body):
    contents: Json = Field(default={}, alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    def to_schema(self) -> Json | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if not self.json_schema:
            raise RequestError("json_schema is missing", param="response_format.json_schema")
        return self.json_schema.contents


class StreamOptions(Body):
    include_usage: bool = False


class Generation(Body):
    """What chat completions and plain completions share."""

    model: str
    max_tokens: int | None = Field(default=None, ge=0)
    n: int = Field(default=1, ge=1, le=MOST_CHOICES)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    stop: Annotated[list[Stop], Field(max_length=16)] | Stop = []
    seed: int | None = None
    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    top_k: int = Field(default=0, ge=-1, lt=2**31)
    min_p: float = Field(default=0, ge=0, le=1)
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    repetition_penalty: float = Field(default=1, ge=0.01, le=100)
    logit_bias: dict[
        Annotated[int, Field(ge=0, strict=False)], Annotated[float, Field(ge=-100, le=100)]
    ] = {}
    response_format: ResponseFormat = ResponseFormat()
    ignore_eos: bool = False

    def sampling(self, alternatives: int | None) -> Sampling:
        names = ["temperature", "top_p", "min_p", "logit_bias"]
        names += ["presence_penalty", "frequency_penalty", "repetition_penalty"]
        same = {name: getattr(self, name) for name in names}
        return Sampling(**same, top_k=max(self.top_k, 0), alternatives=alternatives)


class ChatRequest(Generation):
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=MOST_ALTERNATIVES)
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: Json = {}
    # These would change the answer, so they are refused and not ignored.
    functions: None = None
    audio: None = None


class CompletionRequest(Generation):
    prompt: Texts
    logprobs: int | None = Field(default=None, ge=0, le=MOST_ALTERNATIVES)
    echo: bool = False
    best_of: Literal[1] = 1
    suffix: Literal[""] = ""

    @property
    def is_ready_to_run(self) -> bool:
        """It has one prompt of token ids, and no grammar to compile."""
        (first, *others), is_plain = each_text(self.prompt), self.response_format.type == "text"
        return is_plain and not others and not isinstance(first, str)


class EmbeddingRequest(Body):
    model: str
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def each_text(texts: Texts) -> list[Any]:
    """A list of which each item is a string, or a list of token ids."""
    return [texts] if isinstance(texts, str) or not texts or isinstance(texts[0], int) else texts


SomeBody = TypeVar("SomeBody", bound=Body)


def parse(kind: type[SomeBody], body: bytes) -> SomeBody:
    try:
        return kind.model_validate_json(body)
    except pydantic.ValidationError as failure:
        # Of the ways in which a union failed, the deepest with the right type says most.
        error = max(
            failure.errors(), key=lambda e: (len(e["loc"]), not e["type"].endswith("_type"))
        )
        path = [str(step) for step in error["loc"] if str(step).replace("_", "").isalnum()]
        param = ".".join(step for step in path if step not in ("str", "Tool"))
        reason = "it is not supported" if error["type"] == "none_required" else error["msg"]
        raise RequestError(f"{param or 'the body'}: {reason}", param=param or None) from None
