"""Private. Sources, their origins, edits and the size order."""
