run: failing.py
error: does not require grad and does not have a grad_fn
buggy:
- pytorch-minimize==0.0.2
- scipy==1.17.1
mended:
- pytorch-minimize==0.1.0
- scipy==1.17.1
cause: The constraint's Hessian-vector product differentiates the constraint's gradient a second time. A linear
  constraint has a constant gradient with no graph, so autograd raises where the product should be zero.
root_cause:
- torchmin/minimize_constr.py:88
labelled_by: maintainers
source: https://github.com/rfeinman/pytorch-minimize/commit/9238dac577e555eebecd53d49850b3c91a896377
party: library
