"""Private. Say where the bug is, whose it is, and what fixes it."""
