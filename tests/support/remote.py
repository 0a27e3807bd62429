"""What the tests of remote clients have in common: certificates, tokens and a client in Python."""

import contextlib
import re
import secrets
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path

from support import wait_until
from support.daemon import PATIENCE
from support.processes import descendants
from support.wire import Connection

ALICE = 54321


class Keys:
    """A folder of certificates, each with its key beside it, and of tokens."""

    def __init__(self, folder):
        self.folder = folder
        self._issue("authority", "authority")
        self._issue("impostor", "authority")
        self._issue("server", "server", "authority", "subjectAltName=IP:127.0.0.1")
        self._issue("laptop", "alice's laptop", "authority")
        self._issue("nobody", "nobody", "authority")
        self._issue("forged", "alice's laptop", "impostor")
        self.trust = ssl.create_default_context(cafile=folder / "authority.pem")
        self.tokens = {name: secrets.token_hex(16) for name in ["alice", "shop", "owner"]}
        for name, token in self.tokens.items():
            (folder / f"{name}.token").write_bytes(f"\ufeff{token}\r\n".encode())

    def _issue(self, file, name, issuer=None, *extensions):
        command = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-keyout", f"{file}.key", "-out", f"{file}.pem"]
        if issuer:
            command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
            for extension in ["basicConstraints=CA:FALSE", *extensions]:
                command += ["-addext", extension]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def config(self, port=0):
        """A daemon's configuration. It ends in the section [cld], so settings can be appended."""
        return f"""
            [user {ALICE}]
            token_file = {self.folder}/alice.token
            certificate_name = alice's laptop
            [tenant shop]
            token_file = {self.folder}/shop.token
            host_memory = 4M
            [cld]
            listen = 127.0.0.1:{port}
            certificate = {self.folder}/server.pem
            key = {self.folder}/server.key
            client_authority = {self.folder}/authority.pem
            """

    def env(self, daemon, **changes):
        """The environment in which libcld connects as Alice, with her token."""
        return {
            "CLD_SOCKET": f"tls://127.0.0.1:{port_of(daemon)}",
            "CLD_AUTHORITY": f"{self.folder}/authority.pem",
            "CLD_TOKEN": self.tokens["alice"],
            **{f"CLD_{name.upper()}": value for name, value in changes.items()},
        }


def port_of(daemon):
    return int(re.findall(r"remote clients connect to tls://127.0.0.1:(\d+)", daemon.log)[0])


def gateway_of(daemon):
    def look():
        for pid in descendants(daemon.pid):
            try:
                if Path(f"/proc/{pid}/comm").read_text() == "cld-gateway\n":
                    return pid
            except OSError:
                continue
        return None

    return wait_until(look, "the gateway")


def buffer_count(daemon):
    """The memfds that the server has made for remote clients, and still holds."""
    inodes = set()
    for link in Path(f"/proc/{daemon.pid}/fd").iterdir():
        try:
            if "cld-remote" in str(link.readlink()):
                inodes.add(link.stat().st_ino)
        except OSError:
            continue
    return len(inodes)


class Meter(socketserver.ThreadingTCPServer):
    """Relays clients to `port`. As each connection ends, `sent` gains the bytes its client sent."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.sent = ("127.0.0.1", port), []
        self.address = f"tls://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever).start()

    def finish_request(self, client, _):
        count = 0
        with client, contextlib.suppress(OSError), socket.create_connection(self.target) as gateway:
            other = {client: gateway, gateway: client}
            while data := (source := select.select(other, [], [])[0][0]).recv(1 << 16):
                count += len(data) * (source is client)
                other[source].sendall(data)
        self.sent.append(count)

    def server_close(self):
        self.shutdown()
        super().server_close()


class RemoteConnection(Connection):
    """A connection over TCP. With no `keys` it uses no TLS, and with no `user` sends no Hello."""

    def __init__(self, daemon, keys=None, user=None):
        self.socket = socket.create_connection(("127.0.0.1", port_of(daemon)), PATIENCE / 2)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if keys:
            self.socket = keys.trust.wrap_socket(self.socket, server_hostname="127.0.0.1")
        if user:
            self.send(hello={"version": 1, "credentials": keys.tokens[user].encode()})
            self.welcome = self.receive("welcome")

    def new_blob(self, handle, size, digest=b""):
        self.send(new_blob={"handle": handle, "size": size, "digest": digest})
        return self.receive("outcome")

    def write(self, handle, data, offset=0):
        self.send(write={"handle": handle, "offset": offset, "data": data})

    def download(self, output):
        data = b""
        while len(data) < output.region.size:
            data += self.receive("chunk").data
        return data
