"""CLBlast's state is shared by all of a worker's threads."""

from support.named import together
from support.serving import X, result
from support.wire import Connection, floats, operand

AXPY = {
    "routine": "axpy",
    "alpha": 1,
    "arguments": [
        {"kind": kind, "operand": operand(data=X)} for kind in ["KIND_READ", "KIND_RETURN"]
    ],
}


def test_many_clients_make_a_workers_first_call_at_once(start_daemon):
    """A race here seldom crashes, except under AddressSanitizer."""
    for _ in range(8):
        with start_daemon() as daemon:
            clients = [Connection(daemon.socket) for _ in range(16)]
            done = together([(client, {"blas": AXPY}) for client in clients])
            for client in clients:
                client.close()
            assert {result(job) for job in done} == {floats(2, 4, 6, 8)}
