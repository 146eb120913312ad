run: failing.py
against: true
buggy:
- normflows==1.6.1
mended:
- normflows==1.6.2
cause: The forward pass subtracts each layer's log-determinant instead of adding it. The returned total has the
  wrong sign, so the loss rewards shrinking the volume.
root_cause:
- normflows/core.py:54
labelled_by: maintainers
source: https://github.com/VincentStimper/normalizing-flows/commit/8b5415f82b956691e160e476bb893135e290ae91
party: library
