"""Starts the probe in every fresh interpreter of a run: cold programs, ranks and workers."""

from _reduce_probe import session

session.start_from_environment()
