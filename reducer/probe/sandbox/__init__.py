"""Start a program confined, bound what it uses, and end it."""
