run: failing.py
error: returned an incorrect number of gradients
buggy:
- sinabs==1.1.4
- pbr==6.1.0
- setuptools==69.5.1
mended:
- sinabs==1.1.5
- pbr==6.1.0
- setuptools==69.5.1
cause: The spike functions share one backward that returns three values. The capped spike function's forward takes
  four arguments.
root_cause:
- sinabs/activation/spike_generation.py:14
labelled_by: maintainers
source: https://github.com/synsense/sinabs/commit/288abf908d7e6e81482245609928bb83552845ef
party: library
