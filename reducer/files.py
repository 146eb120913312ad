"""Writing files so that a reader, or a crash, never sees half of one."""

import os
from pathlib import Path

from reducer.errors import ReduceError


def write_atomically(path: Path, text: str) -> None:
    path = Path(os.path.realpath(path))
    data = text.encode(errors="backslashreplace")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A device or pipe such as /dev/null must not be replaced.
            return
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise ReduceError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()
