run: failing.py
check: update
buggy:
- opacus==1.5.1
- opt-einsum==3.4.0
- charset-normalizer==3.5.3
- scipy==1.17.1
mended:
- opacus==1.5.2
- opt-einsum==3.4.0
- charset-normalizer==3.5.3
- scipy==1.17.1
cause: The wrapper keeps its own reference to the inner optimizer's param_groups, and loading a state dict replaces
  that list in the inner optimizer. The scheduler then writes to the stale list, so the real learning rate stays
  at the warm-up's zero.
root_cause:
- opacus/optimizers/optimizer.py:244
labelled_by: maintainers
source: https://github.com/pytorch/opacus/pull/660
party: library
