"""Write a rank's journal into a mapped file, which the kernel keeps when the process is killed."""

from __future__ import annotations

import _thread
import faulthandler
import json
import mmap
import os
import signal
import struct
import sys
import threading
import time
from types import FrameType
from typing import Any

from .. import frames
from ..record import sites
from ..wire import ranks as layout
from ..wire.ranks import EVENT, FINGERPRINT, Order

ISSUERS = {"torch.distributed.fsdp": "FSDP", "torch.nn.parallel.distributed": "DDP"}
ROOM_FOR_THE_END = 4096  # bytes of the table
COUNT, TIME = struct.Struct("q"), struct.Struct("d")
EVENTS, FINGERPRINTS, TABLE, SITE, BEAT = range(8, 48, 8)  # places in the header


def _leave_sigterm_alone() -> None:
    """`unregister` puts back the handler of its own time, and the program may have set another since."""
    handler = signal.getsignal(signal.SIGTERM)
    faulthandler.unregister(signal.SIGTERM)
    if handler is not None:
        signal.signal(signal.SIGTERM, handler)


class File:
    def __init__(self, order: Order) -> None:
        os.makedirs(order.folder, exist_ok=True)
        self.path = os.path.join(order.folder, f"{os.uname().nodename}-{os.getpid()}")
        with open(f"{self.path}.rank", "w+b") as file:
            file.write(bytes(layout.SIZE))  # A hole would mean SIGBUS on a full disk.
            file.flush()
            self.map = mmap.mmap(file.fileno(), layout.SIZE)
        self.map[:8] = layout.MAGIC
        self.events = self.fingerprints = self.length = self.step = 0
        self.lock, self.pid = threading.RLock(), os.getpid()
        self._numbers: dict[Any, int] = {}
        self._sites: dict[int, tuple[Any, int]] = {}
        self.on_beat: list[Any] = []
        job = ":".join(
            os.environ.get(it, "") for it in ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")
        )
        self.note("job", order.owner, job.strip(":"), os.uname().nodename)
        TIME.pack_into(self.map, BEAT, time.time())
        self.crash = open(f"{self.path}.crash", "w")  # noqa: SIM115
        if not faulthandler.is_enabled():
            faulthandler.enable(self.crash)
        # Launchers and schedulers send this, so it tells the ranks that followed from the first.
        faulthandler.register(signal.SIGTERM, self.crash, chain=True)
        os.register_at_fork(after_in_child=_leave_sigterm_alone)
        # Not a `Thread`, which the program would see and might wait for.
        _thread.start_new_thread(self._beat, (threading.main_thread().ident,))

    def note(self, *line: Any) -> bool:
        """Add a line to the table, if there is room."""
        data = json.dumps(line).encode() + b"\n"
        with self.lock:
            if self.length + len(data) > layout.TABLE_BYTES - ROOM_FOR_THE_END * (line[0] != "end"):
                return False
            at = layout.TABLE_AT + self.length
            self.map[at : at + len(data)] = data
            self.length += len(data)
            COUNT.pack_into(self.map, TABLE, self.length)
        return True

    def number_of(self, kind: str, *value: Any) -> int:
        """Of a line in the table; 0 once that is full."""
        with self.lock:
            if (kind, value) not in self._numbers:
                number = len(self._numbers) + 1
                if not self.note(kind, number, *value):
                    return 0
                self._numbers[kind, value] = number
            return self._numbers[kind, value]

    def site_of(self, stack: Any, issuer: str) -> int:
        for frame in (it for it in stack if it.path in frames.libraries):
            self.number_of("path", frame.path, frames.libraries[frame.path])
        return self.number_of("site", stack, issuer)

    def site(self, frame: Any) -> int:
        """0 where no line of the program is running, as on a GPU's thread."""
        known = sites.at(frame)
        if id(known) not in self._sites:
            issuer = ""
            while frame is not None and not frames.place(frame.f_code.co_filename):
                module = frame.f_globals.get("__name__", "")
                issuer = next(
                    (it for name, it in ISSUERS.items() if module.startswith(name)), issuer
                )
                frame = frame.f_back
            stack = known.site.stack
            self._sites[id(known)] = (known, self.site_of(stack, issuer) if stack else 0)
        return self._sites[id(known)][1]

    def add(self, key: int, site: int, signature: int = 0, shape: int = 0) -> int:
        """Returns the event's number."""
        with self.lock:
            number, self.events = self.events, self.events + 1
            at = layout.EVENTS_AT + number % layout.EVENTS * EVENT.size
            place = self.step << layout.STEP_SHIFT | site
            EVENT.pack_into(self.map, at, key, signature, place, shape, time.time(), -0.0)
            COUNT.pack_into(self.map, EVENTS, self.events)
        return number

    def set_value(self, event: int, value: float) -> None:
        if event >= self.events - layout.EVENTS:
            end = layout.EVENTS_AT + (event % layout.EVENTS + 1) * EVENT.size
            TIME.pack_into(self.map, end - TIME.size, value + 0.0)

    def add_fingerprint(self, moment: int, parameter: int, norm: float) -> None:
        kept = layout.KEPT_FINGERPRINTS
        place = min(self.fingerprints, kept + (self.fingerprints - kept) % kept)
        FINGERPRINT.pack_into(
            self.map, layout.FINGERPRINTS_AT + place * FINGERPRINT.size, moment, parameter, norm
        )
        self.fingerprints += 1
        COUNT.pack_into(self.map, FINGERPRINTS, self.fingerprints)

    def _beat(self, main: int | None) -> None:
        """Only the stack's first two lines are kept, so that sampling cannot fill the table."""
        sleep, current = time.sleep, sys._current_frames
        while True:
            sleep(layout.HEARTBEAT)
            frame: FrameType | None = current().get(main or 0)
            stack = frames.current_stack(frame)
            del frame
            users = [it for it in stack if it.is_users][:2]
            shown = tuple(dict.fromkeys([*stack[:1], *users]))
            site = self.site_of(shown, "") if shown and self.length < layout.TABLE_BYTES // 2 else 0
            COUNT.pack_into(self.map, SITE, site or self._numbers.get(("site", (shown, "")), 0))
            TIME.pack_into(self.map, BEAT, time.time())
            for action in self.on_beat:
                action()
