"""OpenAI's responses, whole or as the chunks of a stream."""

import base64
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ..errors import RequestError
from ..runtime.sampler import Token
from ..text.tokenizer import Tokenizer
from ..text.tools import Json
from .reply import Piece, Reply
from .requests import ChatRequest, CompletionRequest, EmbeddingRequest, Generation, each_text

LEAST_LOGPROB = -9999.0  # JSON has no infinity.


def describe_error(error: RequestError) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    }


def describe_embeddings(
    request: EmbeddingRequest, vectors: Sequence[npt.NDArray[np.float32]], tokens: int
) -> Json:
    as_text = request.encoding_format == "base64"
    items = [
        {
            "object": "embedding",
            "index": index,
            "embedding": base64.b64encode(vector.tobytes()).decode()
            if as_text
            else vector.tolist(),
        }
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": request.model, "data": items, "usage": usage}


class Writer(ABC):
    """Describes the pieces of one reply."""

    id_prefix: str
    whole_kind: str
    chunk_kind: str

    def __init__(self, request: Generation, reply: Reply, tokenizer: Tokenizer) -> None:
        self._reply, self._tokenizer = reply, tokenizer
        self._started: set[int] = set()
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": request.model,
        }

    @abstractmethod
    def _contents(self, piece: Piece, is_first: bool, is_whole: bool) -> Json: ...

    def _choice(self, piece: Piece, is_whole: bool) -> Json:
        contents = self._contents(piece, piece.index not in self._started, is_whole)
        self._started.add(piece.index)
        return {"index": piece.index, **contents, "finish_reason": piece.finish_reason}

    def _usage(self) -> Json:
        prompts, generated = self._reply.prompts, self._reply.generated
        read = sum(prompt.prompt_length for prompt in prompts)
        return {
            "prompt_tokens": read,
            "completion_tokens": generated,
            "total_tokens": read + generated,
            "prompt_tokens_details": {"cached_tokens": sum(prompt.reused for prompt in prompts)},
        }

    def chunk(self, piece: Piece) -> Json:
        return {**self._head, "object": self.chunk_kind, "choices": [self._choice(piece, False)]}

    def usage_chunk(self) -> Json:
        return {**self._head, "object": self.chunk_kind, "choices": [], "usage": self._usage()}

    def whole(self, pieces: Sequence[Piece]) -> Json:
        joined = {index: Piece(index) for index in sorted(piece.index for piece in pieces)}
        for piece in pieces:
            whole = joined[piece.index]
            whole.text += piece.text
            whole.tokens += piece.tokens
            whole.calls, whole.finish_reason = piece.calls, piece.finish_reason
        choices = [self._choice(piece, True) for piece in joined.values()]
        return {**self._head, "object": self.whole_kind, "choices": choices, "usage": self._usage()}


class ChatWriter(Writer):
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: ChatRequest, reply: Reply, tokenizer: Tokenizer) -> None:
        super().__init__(request, reply, tokenizer)
        self._request = request

    def _scored(self, token: int, logprob: float | None) -> Json:
        return {
            "token": self._tokenizer.decode([token]),
            "bytes": list(self._tokenizer.bytes_of(token)),
            "logprob": max(logprob or 0, LEAST_LOGPROB),
        }

    def _logprobs(self, tokens: Sequence[Token]) -> Json:
        entries = [
            self._scored(token.id, token.logprob)
            | {"top_logprobs": [self._scored(*other) for other in token.alternatives]}
            for token in tokens
        ]
        return {"content": entries}

    def _contents(self, piece: Piece, is_first: bool, is_whole: bool) -> Json:
        message: Json = {"role": "assistant"} if is_first else {}
        message["content"] = None if piece.calls and not piece.text.strip() else piece.text
        if piece.calls:
            numbered = [{"index": n, **call} for n, call in enumerate(piece.calls)]
            message["tool_calls"] = piece.calls if is_whole else numbered
        logprobs = self._logprobs(piece.tokens) if self._request.logprobs else None
        return {"message" if is_whole else "delta": message, "logprobs": logprobs}


class CompletionWriter(Writer):
    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, request: CompletionRequest, reply: Reply, tokenizer: Tokenizer) -> None:
        super().__init__(request, reply, tokenizer)
        self._request = request
        self._offsets: dict[int, int] = {}

    def _logprobs(self, index: int, tokens: Sequence[Token]) -> Json:
        def top(token: Token) -> Json | None:
            if token.logprob is None:
                return None
            pairs = [(token.id, token.logprob), *token.alternatives]
            ranked = sorted(pairs, key=lambda pair: pair[1])  # Of equal texts, the likeliest stays.
            return {self._tokenizer.decode([n]): max(value, LEAST_LOGPROB) for n, value in ranked}

        texts = [self._tokenizer.decode([token.id]) for token in tokens]
        offsets = np.cumsum([self._offsets.get(index, 0), *map(len, texts)]).tolist()
        self._offsets[index] = offsets.pop()
        return {
            "tokens": texts,
            "token_logprobs": [t.logprob and max(t.logprob, LEAST_LOGPROB) for t in tokens],
            "top_logprobs": list(map(top, tokens)),
            "text_offset": offsets,
        }

    def _contents(self, piece: Piece, is_first: bool, is_whole: bool) -> Json:
        request, text, tokens = self._request, piece.text, piece.tokens
        if is_first and request.echo:
            prompt = each_text(request.prompt)[piece.index // request.n]
            text = (prompt if isinstance(prompt, str) else self._tokenizer.decode(prompt)) + text
            tokens = [Token(self._reply.prompt_of(piece.index)[0]), *tokens]
        logprobs = None if request.logprobs is None else self._logprobs(piece.index, tokens)
        return {"text": text, "logprobs": logprobs}
