run: failing.py
against: true
buggy:
- ema-pytorch==0.1.0
mended:
- ema-pytorch==0.1.1
cause: The test for floating-point parameters is given each tensor instead of its dtype, so it is never true and
  the set of parameters to average is empty. The teacher keeps its initial weights, and the student is pulled
  towards them.
root_cause:
- ema_pytorch/ema_pytorch.py:69
labelled_by: maintainers
source: https://github.com/lucidrains/ema-pytorch/commit/03e75caadcc9e398d7b1343d73e8def8a07dd097
party: library
