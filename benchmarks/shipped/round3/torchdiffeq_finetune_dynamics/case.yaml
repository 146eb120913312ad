run: failing.py
error: does not require grad
buggy:
- torchdiffeq==0.1.0
mended:
- torchdiffeq==0.1.1
cause: The adjoint solver collects every parameter of the dynamics, frozen ones included. Its backward then asks
  autograd for gradients with respect to tensors that do not require them.
root_cause:
- torchdiffeq/_impl/adjoint.py:174
labelled_by: model
source: https://github.com/rtqichen/torchdiffeq/commit/1f27140d3cd24f78b8c4fe563489c44c0b13062f
party: library
