"""Limits that the kernel enforces: Landlock on writes and signals, and resource limits."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import resource
import signal
import struct
import sys
from typing import Sequence

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PR_SET_PDEATHSIG, PR_SET_NO_NEW_PRIVS = 1, 38
WRITE_FILE, REFER, TRUNCATE = 1 << 1, 1 << 13, 1 << 14
REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
REMOVE_FOLDER = 1 << 4
SCOPE_SIGNAL = 1 << 1

# Shared memory for DataLoader workers, the drivers of GPUs and of their fabrics, and the harmless sinks.
DEVICE_PATTERNS = (
    "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm", "/dev/ptmx",
    "/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel", "/dev/infiniband",
    "/dev/gdrdrv", "/dev/xpmem", "/dev/knem", "/dev/cxi*", "/dev/hfi1*", "/dev/udmabuf",
    "/dev/nvmap", "/dev/nvhost*", "/dev/nvgpu",
    os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"),
)  # fmt: skip
DEVICES = [path for pattern in DEVICE_PATTERNS for path in glob.glob(pattern)]
LIBC = ctypes.CDLL(None, use_errno=True)


def landlock_version() -> int:
    """0 where it is of no use: version 1 refuses every rename from one folder to another."""
    if not sys.platform.startswith("linux"):
        return 0
    version = int(LIBC.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1))
    return version if version > 1 else 0


def restrict_writes(
    writable: Sequence[str], own_signals_only: bool = False, removable: str = ""
) -> None:
    """In `removable`, empty folders may be removed: that is how a server clears up after itself."""
    version = landlock_version()
    if not version:
        return
    on_files = WRITE_FILE | (TRUNCATE if version >= 3 else 0)
    on_folders = on_files | REMOVE_AND_MAKE | REFER
    scope = SCOPE_SIGNAL if own_signals_only and version >= 6 else 0
    attributes = struct.pack("QQQ", on_folders, 0, scope)
    ruleset = LIBC.syscall(CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    # The CUDA driver names its threads by opening /proc/self/task/TID/comm with O_TRUNC.
    rules = [(path, on_folders) for path in (*writable, *DEVICES)]
    rules += [("/proc", on_files), (removable, REMOVE_FOLDER)]
    for path, rights in rules:
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights if os.path.isdir(path) else on_files, descriptor)
            LIBC.syscall(ADD_RULE, ruleset, 1, rule, 0)
            os.close(descriptor)
    LIBC.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if ruleset < 0 or LIBC.syscall(RESTRICT_SELF, ruleset, 0):
        raise OSError(ctypes.get_errno(), "Landlock is present but could not be applied")
    os.close(ruleset)


def restrict_resources(file_size: int) -> None:
    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, file_size)):
        with contextlib.suppress(ValueError):  # The user's own limit is lower already.
            resource.setrlimit(kind, (limit, limit))
    if sys.platform.startswith("linux"):
        LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
