"""Proposals of which recorded calls to keep."""
