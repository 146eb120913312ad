run: failing.py
error: modified by an inplace operation
buggy:
- gpytorch==1.3.0
- scipy==1.17.1
mended:
- gpytorch==1.3.1
- scipy==1.17.1
cause: The diagonal branch of the kernel squares the lengthscale in place. With an exponential constraint, that
  tensor is the output that exp saved for its backward.
root_cause:
- gpytorch/kernels/rbf_kernel_grad.py:111
labelled_by: maintainers
source: https://github.com/cornellius-gp/gpytorch/commit/498a4bc8b9637940577852bb9d529c346c6e9363
party: library
