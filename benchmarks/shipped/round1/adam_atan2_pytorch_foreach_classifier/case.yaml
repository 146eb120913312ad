run: failing.py
check: update
buggy:
- adam-atan2-pytorch==0.0.5
mended:
- adam-atan2-pytorch==0.0.6
cause: The lists that gather tensors for the foreach calls are created anew inside the loop over parameters. Only
  the last parameter of each group is left in them, so all the others never change.
root_cause:
- adam_atan2_pytorch/foreach.py:84
- adam_atan2_pytorch/foreach.py:85
- adam_atan2_pytorch/foreach.py:86
- adam_atan2_pytorch/foreach.py:87
labelled_by: maintainers
source: https://github.com/lucidrains/adam-atan2-pytorch/commit/004479505e69dfc469d2b98ad681e1661dbe0d0f
party: library
