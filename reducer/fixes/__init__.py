"""Private. Try a remedy on a copy of the original, and compare its numbers."""
