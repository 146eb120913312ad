run: failing.py
check: nan
buggy:
- torchmetrics==0.10.3
- packaging==24.2
- setuptools==69.5.1
mended:
- torchmetrics==0.11.0
- packaging==24.2
- setuptools==69.5.1
cause: Squared distances are computed in float32 as two squared norms minus twice the dot product. For nearly equal
  rows, rounding makes the result negative, and its square root is NaN.
root_cause:
- torchmetrics/functional/pairwise/euclidean.py:33
- torchmetrics/functional/pairwise/euclidean.py:34
- torchmetrics/functional/pairwise/euclidean.py:35
labelled_by: maintainers
source: https://github.com/Lightning-AI/torchmetrics/commit/d66cbc34a4fc199cac9dec6bc48f4098fe3604a4
party: library
