"""One process's journal: divide the run into steps, and write down what each yields."""

from __future__ import annotations

import os
import sys
from typing import IO, Any, Callable

import torch

from ..identities import identity_of
from ..record.events import key_of, tensors_in
from ..watch import steps
from ..wire import dumps
from ..wire.journal import Entry, Fingerprint, Order, Step, Yield
from . import updates
from .book import Book
from .calls import Calls
from .fingerprints import fingerprint_of, has_values
from .gradients import Pass

FIRST_STEPS, ELEMENTS_IN_FIRST_STEPS, ENTRIES_IN_FIRST_STEPS = 3, 10**8, 10_000
UNREAD = Fingerprint((), "", 0.0, ())
MOST_PASSES, MOST_READS = 256, 2000  # in one step


class Keeper:
    def __init__(self, order: Order, stop: Callable[[], Any], catch_up: Callable[[Book], None]):
        self.order, self.stop, self.catch_up = order, stop, catch_up
        self.book = Book(order, stop)
        self.calls = Calls(self.book, self.on_read, self.on_clear)
        self.step = Step(0, is_recorded=True)
        self.passes = self.reads = 0  # in this step
        self.leaves: dict[int, Any] = {}  # that this step has filled, where there is no optimizer
        self.parameters: dict[int, int] = {}  # numbers, by key
        self.running: Pass | None = None
        self.begun: list[tuple[Entry, Any]] | None = None
        self._file: IO[str] | None = None

    @property
    def is_written(self) -> bool:
        return not 0 < self.step.number < self.order.first_step

    def _yield(self, kind: str, key: int, tensor: Any) -> None:
        if not self.is_written:
            self.step.yields.append(Yield(kind, key, UNREAD))
        elif isinstance(tensor, torch.Tensor) and has_values(tensor):
            book = self.book
            number = book.value_of(tensor) if book.is_recording else -1
            known = book.known(tensor) if number >= 0 else None
            fingerprint = known.datum.fingerprint if known else fingerprint_of(tensor)
            self.step.yields.append(Yield(kind, key, fingerprint, number))

    def _number_of(self, parameter: Any) -> int:
        key = identity_of(parameter)
        if key not in self.parameters:
            self.parameters[key] = number = len(self.parameters)
            self.book.details.parameters[number] = self.book.names.get(key, "")
            self._yield("initial", number, parameter)
        return self.parameters[key]

    def on_read(self, tensor: Any) -> None:
        self.reads += 1
        if self.reads <= MOST_READS and has_values(tensor):
            book = self.book
            if book.is_recording:
                book.add("read", "read", (book.value_of(tensor),))
            self._yield("read", book.site(sys._getframe()), tensor)

    def on_saved(self, saved: Any) -> None:
        """Without training, what a program saves is what it is for."""
        if not steps.passes:
            for _, tensor in tensors_in(saved):
                self.on_read(tensor)

    def before_backward(self, roots: steps.Roots) -> None:
        for root in roots:
            self._yield("loss", self.book.site(sys._getframe()), root)
        if self.book.is_recording:
            self.running = Pass(self.book, roots)

    def after_backward(self, roots: steps.Roots, fills_grad: bool) -> None:
        if self.running is not None:
            self.running.end(fills_grad)
        self.running, self.passes = None, self.passes + 1
        if fills_grad and not steps.has_optimizer:
            self.leaves.update({key_of(it): it for it in steps.leaves_of(roots)})
        if self.passes >= MOST_PASSES:
            self._end_step()

    def on_clear(self) -> None:
        if self.leaves and not self.order.records_all:
            self._end_step()

    def _yield_gradients(self, parameters: Any) -> None:
        for parameter in parameters:
            if parameter.grad is not None and has_values(parameter):
                self._yield("gradient", self._number_of(parameter), parameter.grad)

    def before_step(self, optimizer: Any) -> None:
        """With a closure, this may be told several times before one step ends."""
        self.step.yields = [it for it in self.step.yields if it.kind != "gradient"]
        self._yield_gradients(steps.parameters_of(optimizer))
        if updates.is_torchs(optimizer) and type(optimizer).__name__ != "LBFGS":
            self.begun = updates.begin(self.book, optimizer) if self.book.is_recording else []
            self.calls.is_off = True

    def after_step(self, optimizer: Any) -> None:
        if not any(it.kind in ("gradient", "loss") for it in self.step.yields) and not self.begun:
            self.calls.is_off = bool(self.calls.problem)
            return  # A subclass's `super().step()` has told of it already.
        stepped = [
            it for it in steps.parameters_of(optimizer) if identity_of(it) in self.parameters
        ]
        for parameter in stepped:
            self.book.changes.jitter(parameter, self.book.step)
        updates.end(self.book, optimizer, self.begun or [])
        self.begun, self.calls.is_off = None, bool(self.calls.problem)
        for parameter in stepped:
            self._yield("parameter", self._number_of(parameter), parameter)
        self._end_step()

    def _write_step(self) -> None:
        self._yield_gradients(self.leaves.values())
        if self._file is None:
            os.makedirs(self.order.folder, exist_ok=True)
            self._file = open(self._path("steps"), "w")  # noqa: SIM115
        if self.is_written:
            self._file.write(dumps(self.step) + "\n")
        self.book.details.steps = self.step.number + 1

    def _end_step(self) -> None:
        book, number = self.book, self.step.number + 1
        self._write_step()
        was_recording, book.is_recording = book.is_recording, self._records(number)
        if book.is_recording and not was_recording:
            book.forget_values()
            self.catch_up(book)
        self.step, book.step = Step(number, is_recorded=book.is_recording), number
        self.passes, self.reads, self.leaves = 0, 0, {}
        if self.order.last_step is not None and number > self.order.last_step:
            self.stop()

    def _records(self, number: int) -> bool:
        order, book = self.order, self.book
        if book.details.is_cut_short or order.records_all:
            return not book.details.is_cut_short
        if order.records is not None:
            return number in order.records
        is_cheap = book.elements < ELEMENTS_IN_FIRST_STEPS
        return (
            number < FIRST_STEPS and is_cheap and len(book.details.entries) < ENTRIES_IN_FIRST_STEPS
        )

    def _path(self, name: str) -> str:
        return os.path.join(self.order.folder, f"{os.uname().nodename}-{os.getpid()}.{name}")

    def close(self) -> None:
        self.calls.is_off = True
        if self.order.last_step is None or self.step.number <= self.order.last_step:
            self._write_step()
        assert self._file is not None
        self._file.close()
        self.book.details.rank = int(os.environ.get("RANK", 0))
        with open(self._path("details"), "w") as file:
            file.write(dumps(self.book.details))
