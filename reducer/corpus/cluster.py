"""Spread tasks over an existing Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from reducer.corpus.task import ERROR, SKIPPED, Entry, Task, run_task
from reducer.errors import InputError

CONNECT_SECONDS, FIRST_WORKER_SECONDS = 20, 600


def _needs_gpu(task: Task) -> bool:
    return (task.case.device or task.device or "").startswith("cuda")


def run_on_cluster(tasks: list[Task], address: str) -> Iterator[tuple[Task, Entry]]:
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: install this package with its `cluster` extra"
        ) from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"no worker joined {address} in {FIRST_WORKER_SECONDS} s") from None
        has_gpu = client.run_on_scheduler(_has_gpu_worker)
        futures = {}
        for task in tasks:
            if _needs_gpu(task) and not has_gpu:
                yield (
                    task,
                    _entry(task, SKIPPED, "needs a device: no worker declares a GPU resource"),
                )
                continue
            # The scheduler itself runs a task again when its worker is lost.
            resources = {"GPU": 1} if _needs_gpu(task) else None
            futures[client.submit(run_task, task, resources=resources, pure=False)] = task
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                entry = future.result()
            except Exception as error:
                entry = _entry(futures[future], ERROR, f"the cluster could not run it: {error!r}")
            yield futures[future], entry


def _has_gpu_worker(dask_scheduler: Any) -> bool:
    return any(worker.resources.get("GPU") for worker in dask_scheduler.workers.values())


def _entry(task: Task, status: str, detail: str) -> Entry:
    return Entry(task.case.name, status, detail, device=task.device or "default")
