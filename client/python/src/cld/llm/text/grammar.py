"""Output that follows JSON schemas, by the library llguidance."""

import json
import threading
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from ..errors import RequestError
from .tokenizer import Tokenizer

# With free white space, a model that is unsure can fill its whole answer with spaces.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def json_rule(schema: Mapping[str, Any]) -> str:
    """The schema, as the right side of a rule in Lark's syntax."""
    return "%json " + json.dumps({**schema, "x-guidance": _SPACING})


class Constraint:
    """Where one sequence is in its grammar."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def allowed(self) -> npt.NDArray[np.uint32]:
        """A bit for each token that may come next."""
        return np.frombuffer(self._matcher.compute_bitmask(), np.uint32)

    def accept(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise RequestError(f"the schema cannot be followed: {self._matcher.get_error()}")


class Grammars:
    """Makes the constraints for one model. The first takes a moment to index the vocabulary."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary
        self._index: Any = None
        self._lock = threading.Lock()

    def _build_index(self) -> Any:
        import llguidance

        tokenizer, ids = self._tokenizer, range(self._vocabulary)

        class Description(SimpleNamespace):
            def __call__(self, data: bytes) -> list[int]:
                """A control character takes the space that SentencePiece puts before a text."""
                text = tokenizer.escape(data.decode(errors="replace"))
                return tokenizer.encode("\2" + text)[len(tokenizer.encode("\2")) :]

        description = Description(
            eos_token_id=min(tokenizer.stops),
            bos_token_id=None,
            tokens=list(map(tokenizer.bytes_of, ids)),
            special_token_ids=list(filter(tokenizer.is_special, ids)),
        )
        wrapper = llguidance.TokenizerWrapper(description)
        return llguidance.LLTokenizer(wrapper, eos_token=sorted(tokenizer.stops))

    def constraint(self, grammar: str) -> Constraint:
        """`grammar` is in Lark's syntax."""
        import llguidance

        if not self._tokenizer.stops:
            raise RequestError("the model has no token that could end a JSON value")
        with self._lock:
            self._index = self._index or self._build_index()
        matcher = llguidance.LLMatcher(self._index, grammar, log_level=0)
        if matcher.is_error():
            reason = matcher.get_error().splitlines()[0]
            raise RequestError(f"the JSON schema is not supported: {reason}", code="invalid_schema")
        return Constraint(matcher)
