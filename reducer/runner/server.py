"""The controller's end of the probe's fork servers."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path
from typing import Any

from reducer.runner.target import BOOT

LAUNCH = (
    "import sys; sys.path.insert(0, {boot!r}); from _reduce_probe import server;"
    "del sys.path[0]; server.main()"
)


class ServerLost(Exception):
    """The server died before it answered."""


class Server:
    def __init__(self, connection: socket.socket, process: subprocess.Popen[bytes]) -> None:
        self.connection, self.process = connection, process
        self.reader = connection.makefile("rb")
        self.sending = threading.Lock()
        self.greeting: dict[str, Any] | None = None
        self.modules_sent = 0

    def send(self, message: dict[str, Any]) -> None:
        with self.sending, contextlib.suppress(OSError):
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = json.loads(self.reader.readline())
        except (OSError, ValueError):
            raise ServerLost from None
        return answer

    def wait_until_ready(self) -> dict[str, Any]:
        self.greeting = self.greeting or self.receive()
        return self.greeting

    def close(self) -> None:
        """The server ends its run's processes when the socket closes."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        if self.greeting is None and self.process.poll() is None:
            self.process.send_signal(signal.SIGKILL)  # Still importing, so it runs nothing.


def start_servers(
    count: int, python: str, config: dict[str, Any], environment: dict[str, str], scratch: Path
) -> list[Server]:
    """One process imports the modules, then forks into `count` servers."""
    ours, theirs = zip(*(socket.socketpair() for _ in range(count)), strict=True)
    channels = [end.fileno() for end in theirs]
    config = {**config, "channels": channels, "controller": os.getpid(), "scratch": str(scratch)}
    with (scratch / "servers.log").open("ab") as log:
        process = subprocess.Popen(
            [python, "-c", LAUNCH.format(boot=str(BOOT)), json.dumps(config)],
            cwd=scratch / "caches",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=channels,
            start_new_session=True,  # Ctrl-C is the controller's to handle.
        )
    for end in theirs:
        end.close()
    return [Server(end, process) for end in ours]
