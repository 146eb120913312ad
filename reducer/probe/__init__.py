"""Private. The code that runs inside the target interpreter: Python 3.7 and up, any torch."""

PACKAGE = __name__
