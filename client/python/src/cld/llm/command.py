"""The command line of cld-llm."""

import argparse
import asyncio
import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from tqdm import tqdm

import cld

from .api.access import is_loopback, read_keys
from .api.generation import LanguageModel
from .api.reply import Reply
from .api.requests import ChatRequest, CompletionRequest, Message
from .api.server import Server
from .errors import ModelError, RequestError
from .loading.sources import blaming_the_files, find_encoder, locate, read_checkpoint
from .runtime.encoder import Encoder
from .runtime.engine import MOST_CONTEXT, Engine, Settings
from .runtime.network import MOST_ROWS

log = logging.getLogger("cld-llm")


def _number(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
        return int(text)

    return number


def _parser() -> argparse.ArgumentParser:
    model = "a GGUF file, a folder, or OWNER/NAME[:QUANTIZATION] on the Hugging Face hub"
    parser = argparse.ArgumentParser(prog="cld-llm", description="Language models on a cld daemon.")
    parser.add_argument("--version", action="version", version=f"cld-llm {cld.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    serve = commands.add_parser("serve", help="serve OpenAI's HTTP API")
    serve.add_argument("models", metavar="MODEL", nargs="+", help=model)
    serve.add_argument("--host", default="127.0.0.1", help="any but loopback needs a key")
    serve.add_argument("--port", type=_number(0, 65535), default=8080, help="0 takes a free port")
    serve.add_argument("--keys", type=Path, metavar="FILE", help="API keys, one on each line")
    serve.add_argument("--batch", type=_number(1, MOST_ROWS), help="the most sequences at once")

    chat = commands.add_parser("chat", help="talk to a model")
    chat.add_argument("models", metavar="MODEL", nargs=1, help=model)
    chat.add_argument("--system", metavar="TEXT", help="the system message")
    chat.add_argument("--temperature", type=float, default=0.7)
    chat.add_argument("--max-tokens", type=_number(1, MOST_CONTEXT), help="of each answer")
    chat.set_defaults(batch=1)

    for command in [serve, chat]:
        command.add_argument(
            "--context", type=_number(2, MOST_CONTEXT), help="the most tokens of a text"
        )
        command.add_argument(
            "--idle",
            type=_number(0, 1 << 30),
            metavar="SECONDS",
            default=Settings.idle_seconds,
            help="give the cache back after this long without a request",
        )
        command.add_argument("--priority", choices=["low", "normal", "high"], default="normal")
        command.add_argument("--device", help="a selector, in place of $CLD_DEVICE")
    return parser


async def _answer(reply: Reply, show: Callable[[str], object]) -> str | None:
    """Shows a reply's one choice as it comes, and returns why it ended."""
    reason = None
    async with contextlib.aclosing(reply.pieces()) as batches:
        async for pieces in batches:
            for piece in pieces:
                show(piece.text)
                reason = piece.finish_reason
    return reason


def _load_decoder(client: cld.Client, name: str, path: Path, settings: Settings) -> LanguageModel:
    checkpoint, device = read_checkpoint(path), client.device
    size = sum(weight.size for weight in checkpoint.weights.values())
    if size > device.memory:
        sizes = f"{size / 2**30:.1f} GiB, and {device.name} has {device.memory / 2**30:.1f} GiB"
        raise ModelError(f"its weights take {sizes}")
    if (settings.context or 0) > checkpoint.config.context:
        raise ModelError(f"its context is {checkpoint.config.context} tokens, less than --context")
    log.info("loading %.1f MiB of weights onto %s", size / 2**20, device.name)
    with tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        model = LanguageModel(checkpoint, Engine(client, checkpoint, settings, bar.update))
    # A model that cannot run fails now, and the first request finds its kernels compiled.
    log.info("preparing its kernels")
    count = min(2, model.engine.context - 1)
    trial = CompletionRequest(model=name, prompt=[0] * count, max_tokens=count, ignore_eos=True)
    asyncio.run(_answer(model.complete(trial, ""), lambda _: None))
    return model


def _load(options: argparse.Namespace) -> dict[str, LanguageModel | Encoder]:
    client = cld.Client(device=options.device, require_device=bool(options.device), label="cld-llm")
    batch = options.batch or Settings.batch
    settings = Settings(options.context, batch, options.idle, options.priority)
    models: dict[str, LanguageModel | Encoder] = {}
    for given in options.models:
        try:
            with blaming_the_files():
                name, path = locate(given)
                if name in models:
                    raise ModelError(f'another model has the name "{name}"')
                log.info("reading %s", path)
                if file := find_encoder(path):
                    models[name] = Encoder(client, file, options.priority)
                else:
                    models[name] = _load_decoder(client, name, path, settings)
        except (ModelError, RequestError, OSError, cld.Error) as error:
            raise ModelError(f"{given}: {error}") from None
    return models


async def _listen(server: Server, host: str, port: int, names: str) -> None:
    runner = web.AppRunner(
        server.application, handler_cancellation=True, access_log=None, shutdown_timeout=2
    )
    await runner.setup()
    stopped = asyncio.Event()
    for number in [signal.SIGINT, signal.SIGTERM]:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    try:
        await web.TCPSite(runner, host, port).start()
        address = f"[{host}]" if ":" in host else host
        log.info("serving %s at http://%s:%d/v1", names, address, runner.addresses[0][1])
        await stopped.wait()
    finally:
        await runner.cleanup()


async def _try_address(host: str, port: int) -> None:
    """Loading can take minutes, so a port that is taken is reported first."""
    try:
        (await asyncio.get_running_loop().create_server(asyncio.Protocol, host, port)).close()
    except OSError as error:
        raise ModelError(f"cannot listen on port {port} of {host}: {error.strerror}") from None


def _serve(options: argparse.Namespace) -> None:
    keys = os.environ.get("CLD_LLM_API_KEY", "").split()
    keys += read_keys(options.keys) if options.keys else []
    if not keys and not is_loopback(options.host):
        raise ModelError(f"to listen on {options.host}, give --keys FILE or set $CLD_LLM_API_KEY")
    asyncio.run(_try_address(options.host, options.port))
    models = _load(options)
    sys.setswitchinterval(0.0002)  # The engine's thread needs the GIL several times in a step.
    asyncio.run(_listen(Server(models, keys), options.host, options.port, ", ".join(models)))


def _chat(options: argparse.Namespace) -> None:
    if not 0 <= options.temperature <= 2:
        raise ModelError("--temperature is not between 0 and 2")
    ((name, model),) = _load(options).items()
    if not isinstance(model, LanguageModel):
        raise ModelError(f"{name} makes embeddings, and cannot chat")
    messages = [Message(role="system", content=options.system)] if options.system else []
    texts: list[str] = []

    def show(text: str) -> None:
        texts.append(text)
        print(text, end="", flush=True)

    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if sys.stdin.isatty():
        import readline  # noqa: F401  It lets `input` edit a line, and recall earlier ones.
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if not line.strip():
            continue
        texts.clear()
        messages.append(Message(role="user", content=line))
        request = ChatRequest(
            model=name,
            messages=messages,
            temperature=options.temperature,
            max_tokens=options.max_tokens,
        )
        reason = None
        with contextlib.suppress(KeyboardInterrupt):  # It ends the answer, and not the chat.
            reason = asyncio.run(_answer(model.chat(request, ""), show))
        print(flush=True)
        if reason == "length":
            log.warning("the answer has reached its limit of tokens")
        messages.append(Message(role="assistant", content="".join(texts)))


def run() -> None:
    options = _parser().parse_args()
    logging.basicConfig(format="cld-llm: %(message)s")
    log.setLevel(logging.INFO)
    try:
        (_serve if options.command == "serve" else _chat)(options)
    except (ModelError, RequestError, OSError, cld.Error) as error:
        sys.exit(f"cld-llm: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
