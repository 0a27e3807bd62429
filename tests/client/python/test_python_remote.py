"""Python as a client over TLS, on loopback."""

import numpy as np
import pytest
from python_package import X, cld, doubler, in_children

from support import Daemon
from support.daemon import PATIENCE
from support.inference import assert_agrees
from support.remote import Keys, port_of

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def served(keys, kernel_cache):
    with Daemon(cache_dir=kernel_cache, config=keys.config()) as daemon:
        yield daemon


def connect(served, keys, **credentials):
    credentials.setdefault("authority", keys.folder / "authority.pem")
    return cld.Client(f"tls://127.0.0.1:{port_of(served)}", **credentials)


def test_the_environment_is_enough_and_a_fork_connects_again(served, keys, monkeypatch):
    for name, value in keys.env(served).items():
        monkeypatch.setenv(name, value)
    session = cld.InferenceSession(doubler(cld.Client()))
    large = np.arange(300 * 200, dtype=np.float32).reshape(300, 200)
    for index, (y,) in enumerate(in_children(lambda n: session.run(None, {"x": X + n}), 2)):
        assert_agrees(y, 2 * (X + index))
    assert_agrees(session.run(None, {"x": large.T})[0], 2 * large.T)


def test_credentials_as_arguments(served, keys):
    laptop = {"certificate": keys.folder / "laptop.pem", "key": keys.folder / "laptop.key"}
    for credentials in laptop, {"token": keys.tokens["shop"]}:
        client = connect(served, keys, **credentials)
        future = doubler(client).submit({"x": client.tensor(X)}).future()
        assert_agrees(future.result(PATIENCE)["y"], 2 * X)


def test_a_refusal_is_an_exception(served, keys):
    with pytest.raises(cld.DeniedError, match="the token is wrong"):
        connect(served, keys, token="0" * 32)
    with pytest.raises(cld.DeniedError, match="is not trusted"):
        connect(served, keys, token=keys.tokens["shop"], authority=keys.folder / "impostor.pem")
