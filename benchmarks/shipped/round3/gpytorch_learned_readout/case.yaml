run: failing.py
check: no-grad
buggy:
- gpytorch==1.2.1
- scipy==1.17.1
mended:
- gpytorch==1.3.0
- scipy==1.17.1
cause: The custom backward of the solve swaps the flags that say whether the left and the right factor need gradients.
  When only the left factor is trainable, its gradient is skipped and returned as None.
root_cause:
- gpytorch/functions/_inv_matmul.py:114
- gpytorch/functions/_inv_matmul.py:121
labelled_by: maintainers
source: https://github.com/cornellius-gp/gpytorch/commit/ebaf8f573793d8f2209c5e7990fbe0aa7743c0b1
party: library
