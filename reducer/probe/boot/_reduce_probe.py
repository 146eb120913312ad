"""Makes the probe importable in an interpreter that does not have this package installed."""

import os

__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
PACKAGE = __name__
