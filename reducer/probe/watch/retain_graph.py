"""Let no backward pass free its graph, so that a second one can go through it."""

from . import copy_saved, steps


def start() -> None:
    steps.start()
    steps.keeps_graphs = True
    copy_saved.start()  # Or the old graph would fail on the weights that have changed since.
