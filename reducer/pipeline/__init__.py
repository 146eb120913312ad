"""Private. The stages of one reduction, and the state that lets it resume."""
