run: failing.py
check: wrong-grad
buggy:
- pypose==0.6.6
- packaging==24.1
mended:
- pypose==0.6.7
- packaging==24.1
cause: The custom function for inverting a pose saves its input and its output, and the backward reads the first
  saved tensor as if it were the output. The gradient is therefore mapped through the adjoint of the pose instead
  of that of its inverse.
root_cause:
- pypose/lietensor/operation.py:967
- pypose/lietensor/operation.py:972
labelled_by: maintainers
source: https://github.com/pypose/pypose/commit/218cd85a86bd15f51b6f66657324adcd76ed6ef5
party: library
