run: failing.py
error: is a view and is being modified inplace
buggy:
- nystrom-attention==0.0.10
- einops==0.8.2
mended:
- nystrom-attention==0.0.11
- einops==0.8.2
cause: >-
  The queries are a view of one of the outputs of chunk, and they are scaled in place. Autograd forbids
  in-place writes to the outputs of a function that returns several views.
root_cause:
- nystrom_attention/nystrom_attention.py:91
labelled_by: maintainers
source: https://github.com/lucidrains/nystrom-attention/commit/80702a9494e1fed49348795be074e74d759b0cfd
party: library
