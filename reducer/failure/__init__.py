"""Private. What a run showed, and whether two failures are the same bug."""
