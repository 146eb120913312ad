run: failing.py
check: leak
buggy:
- torch-optimizer==0.0.1a17
- pytorch-ranger==0.1.1
mended:
- torch-optimizer==0.1.0
- pytorch-ranger==0.1.1
cause: The step runs with autograd on and uses the gradient without detaching it. After a backward with create_graph=True
  the running averages join the gradient's graph, so the optimizer's state keeps every step's graph alive.
root_cause:
- torch_optimizer/apollo.py:119
labelled_by: maintainers
source: https://github.com/jettify/pytorch-optimizer/commit/2a0c07adb5280c98a6871c0cc855e24f58144cfe
party: library
