run: failing.py
check: nan
buggy:
- pytorch-optimizer==3.8.0
mended:
- pytorch-optimizer==3.8.1
cause: The optimizer divides each gradient by its norm with no guard for zero. The adapter's first matrix has an
  all-zero gradient on the first step, because the second starts at zero, so 0/0 is written into its weights.
root_cause:
- pytorch_optimizer/optimizer/spam.py:410
- pytorch_optimizer/optimizer/spam.py:421
labelled_by: model
source: https://github.com/kozistr/pytorch_optimizer/commit/45e00ec031a963c3e478776539eceeb85b2a7210
party: library
