run: failing.py
check: nan
buggy:
- madgrad==1.1
mended:
- madgrad==1.2
cause: The optimizer accepts an epsilon of zero but does not handle it. Embedding rows that have had no gradient
  yet have a zero denominator and a zero numerator, so the step writes NaN into them.
root_cause:
- madgrad/madgrad.py:160
- madgrad/madgrad.py:169
labelled_by: model
source: https://github.com/facebookresearch/madgrad/commit/e445fdae106fd277dff091e400eb83c9f8f0c51c
party: library
