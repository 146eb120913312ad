"""Proposals of edits to source text."""
