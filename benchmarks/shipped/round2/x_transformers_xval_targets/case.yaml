run: failing.py
check: nan
buggy:
- x-transformers==1.27.20
- einops==0.8.2
- packaging==24.2
mended:
- x-transformers==1.27.21
- einops==0.8.2
- packaging==24.2
cause: >-
  The network ignores the numeric value at positions whose token is not the number token, but the regression
  loss uses the value at every position as a target. A NaN placeholder there makes the loss and every gradient
  NaN. The fix zeroes those targets first.
root_cause:
- x_transformers/xval.py:276
labelled_by: model
source: https://github.com/lucidrains/x-transformers/commit/1bfe0157b6b246b705e729b70ab6f36d78f0912a
party: library
