run: failing.py
check: nan
buggy:
- pytorch-optimizer==3.9.0
mended:
- pytorch-optimizer==3.10.0
cause: Epsilon is added after the reciprocal square root of the second moment, where it protects nothing. Embedding
  rows that have had no gradient yet give infinity, which times their zero first moment makes the weights NaN.
root_cause:
- pytorch_optimizer/optimizer/adamp.py:329
labelled_by: maintainers
source: https://github.com/kozistr/pytorch_optimizer/commit/bd612f72bf9ef85c3e065140451144b11504e2a1
party: library
