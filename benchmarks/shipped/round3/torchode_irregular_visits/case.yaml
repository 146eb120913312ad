run: failing.py
check: nan
buggy:
- torchode==1.0.0
- torchtyping==0.1.5
- typeguard==2.13.3
mended:
- torchode==1.0.1
- torchtyping==0.1.5
- typeguard==2.13.3
cause: One sample starts and ends at the same time, so its trial step is zero. The heuristic for the first step
  size divides zero by that step, and the NaN step size spreads to the solution and the loss.
root_cause:
- torchode/step_size_controllers.py:481
labelled_by: maintainers
source: https://github.com/martenlienen/torchode/commit/d50855c30da7683bcdaa6c140ea358099df48e9b
party: library
