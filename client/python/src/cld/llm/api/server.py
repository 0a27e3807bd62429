"""OpenAI's HTTP API."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from aiohttp import web

import cld

from ..errors import RequestError
from ..runtime.encoder import Encoder
from ..text.tools import Json
from .access import Access, key_of
from .generation import LanguageModel
from .reply import Reply
from .requests import ChatRequest, CompletionRequest, EmbeddingRequest, Generation, each_text, parse
from .responses import ChatWriter, CompletionWriter, Writer, describe_embeddings, describe_error

LARGEST_BODY = 16 << 20
MOST_EMBEDDINGS = 2048

Model = TypeVar("Model", LanguageModel, Encoder)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

log = logging.getLogger("cld-llm")


def _as_request_error(request: web.Request, error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, web.HTTPNotFound):
        paths = "/v1/models, /v1/chat/completions, /v1/completions and /v1/embeddings"
        return RequestError(f"{request.path} is none of {paths}", status=404)
    if isinstance(error, web.HTTPException):
        return RequestError(error.text or error.reason, status=error.status)
    if isinstance(error, cld.Error):
        status = 400 if isinstance(error, cld.InvalidError) else 503 if error.can_retry else 500
        return RequestError(str(error), status=status)
    log.error("a request failed", exc_info=error)
    return RequestError("cld-llm has failed, and its log says how", status=500)


def _event(data: Json) -> bytes:
    return b"data: %s\n\n" % json.dumps(data).encode()


async def _stream(
    request: web.Request, body: Generation, reply: Reply, writer: Writer
) -> web.StreamResponse:
    """The headers wait for the first token, so that an early failure has a status of its own."""
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
    response = web.StreamResponse(headers=headers)
    with contextlib.suppress(ConnectionError):
        try:
            async with contextlib.aclosing(reply.pieces()) as batches:
                async for pieces in batches:
                    await response.prepare(request)
                    await response.write(b"".join(_event(writer.chunk(each)) for each in pieces))
        except RequestError as error:
            if not response.prepared:
                raise
            await response.write(_event(describe_error(error)))
            return response
        usage = _event(writer.usage_chunk()) if body.stream_options.include_usage else b""
        await response.write(usage + b"data: [DONE]\n\n")
    return response


async def _respond(
    request: web.Request, body: Generation, reply: Reply, writer: Writer
) -> web.StreamResponse:
    if body.stream:
        return await _stream(request, body, reply, writer)
    async with contextlib.aclosing(reply.pieces()) as batches:
        return web.json_response(writer.whole([each async for batch in batches for each in batch]))


class Server:
    def __init__(
        self, models: Mapping[str, LanguageModel | Encoder], keys: Collection[str]
    ) -> None:
        self._models, self._access = models, Access(keys)
        # Embeddings hold their threads for long, and must not take those that prepare chats.
        self._embedders = ThreadPoolExecutor()
        self._started = int(time.time())
        self.application = web.Application(middlewares=[self._guard], client_max_size=LARGEST_BODY)
        self.application.add_routes(
            [
                web.get("/v1/models", self._list_models),
                web.get("/v1/models/{name:.+}", self._get_model),
                web.post("/v1/chat/completions", self._chat),
                web.post("/v1/completions", self._complete),
                web.post("/v1/embeddings", self._embed),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._access.check(request)
            return await handler(request)
        except Exception as failure:
            error = _as_request_error(request, failure)
            return web.json_response(describe_error(error), status=error.status)

    def _describe(self, name: str) -> Json:
        if name not in self._models:
            message = f'there is no model "{name}"; the models are {", ".join(self._models)}'
            raise RequestError(message, status=404, param="model", code="model_not_found")
        return {"id": name, "object": "model", "created": self._started, "owned_by": "cld"}

    def _find(self, name: str, kind: type[Model]) -> Model:
        self._describe(name)
        if isinstance(model := self._models[name], kind):
            return model
        work = "embeddings" if kind is Encoder else "completions"
        raise RequestError(f'the model "{name}" does not make {work}', param="model")

    async def _list_models(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"object": "list", "data": list(map(self._describe, self._models))}
        )

    async def _get_model(self, request: web.Request) -> web.Response:
        return web.json_response(self._describe(request.match_info["name"]))

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = parse(ChatRequest, await request.read())
        model = self._find(body.model, LanguageModel)
        reply = await asyncio.to_thread(model.chat, body, key_of(request))
        return await _respond(request, body, reply, ChatWriter(body, reply, model.tokenizer))

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = parse(CompletionRequest, await request.read())
        model = self._find(body.model, LanguageModel)
        complete = partial(model.complete, body, key_of(request))
        reply = complete() if body.is_ready_to_run else await asyncio.to_thread(complete)
        return await _respond(request, body, reply, CompletionWriter(body, reply, model.tokenizer))

    async def _embed(self, request: web.Request) -> web.Response:
        body = parse(EmbeddingRequest, await request.read())
        model, texts = self._find(body.model, Encoder), each_text(body.input)
        if len(texts) > MOST_EMBEDDINGS:
            raise RequestError(f"a request may have {MOST_EMBEDDINGS} inputs", param="input")

        def embed() -> Json:
            ids = [model.tokenize(text) if isinstance(text, str) else text for text in texts]
            vectors = model.embed(ids)
            if body.dimensions not in (None, len(vectors[0])):
                message = f"the model's embeddings have {len(vectors[0])} dimensions"
                raise RequestError(message, param="dimensions")
            return describe_embeddings(body, vectors, sum(map(len, ids)))

        return web.json_response(await asyncio.wrap_future(self._embedders.submit(embed)))
