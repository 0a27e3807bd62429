"""Who may use the server: the holders of its API keys, or else the programs of this machine."""

import contextlib
import hashlib
import ipaddress
import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from ..errors import ModelError, RequestError


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def read_keys(path: Path) -> list[str]:
    """Anything but a key and a comment on a line is refused, lest a name beside it be a key too."""
    keys = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        key = re.sub(r"(^|\s)#.*", "", line).strip()
        if not re.fullmatch("[!-~]*", key):
            raise ModelError(f"{path}:{number}: a key is one word of ASCII, and # starts a comment")
        keys += [key] if key else []
    if not keys:
        raise ModelError(f"{path} holds no key")
    return keys


def key_of(request: web.Request) -> str:
    return re.sub("(?i)^bearer ", "", request.headers.get("Authorization", "")).strip()


def _digest(key: str) -> bytes:
    """Keys are compared by their digests, so that the time of a comparison tells nothing."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


class Access:
    def __init__(self, keys: Collection[str]) -> None:
        """With no keys, any key will do, but only for requests that are meant for this machine."""
        self._keys = set(map(_digest, keys))

    def check(self, request: web.Request) -> None:
        if self._keys and _digest(key_of(request)) not in self._keys:
            raise RequestError(
                "the API key is missing or wrong", status=401, code="invalid_api_key"
            )
        # A web page can make its visitor's browser send requests to the loopback interface.
        origin = request.headers.get("Origin", "//localhost")
        with contextlib.suppress(ValueError):
            if self._keys or all(
                is_loopback(urlsplit(u).hostname) for u in [origin, f"//{request.host}"]
            ):
                return
        raise RequestError("without an API key, Host and Origin must be this machine", status=403)
