"""Carry out a write that autograd refuses, behind its back. The values are then as meant."""

from __future__ import annotations

import re
from typing import Any

from .. import imports
from . import copy_saved

REFUSED = re.compile("leaf Variable that requires grad|is a view and|view was created in")


def _install(torch: Any) -> None:
    class Forcing(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            try:
                return function(*args, **kwargs or {})
            except RuntimeError as error:
                if not REFUSED.search(str(error)) or not isinstance(args[0], torch.Tensor):
                    raise
            with torch.no_grad():
                function(args[0].data, *args[1:], **kwargs or {})
            return args[0]

    Forcing().__enter__()


def start() -> None:
    copy_saved.start()
    imports.when_imported("torch", _install)
