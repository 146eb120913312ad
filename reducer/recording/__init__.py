"""Private. A failure that was recorded where it happened, as one file."""
