run: failing.py
against: true
buggy:
- lion-pytorch==0.2.1
mended:
- lion-pytorch==0.2.2
cause: The sign update is added to the parameters without the factor of minus the learning rate. Every weight moves
  by a whole unit per step, and uphill.
root_cause:
- lion_pytorch/foreach.py:89
labelled_by: maintainers
source: https://github.com/lucidrains/lion-pytorch/commit/6ce7576dbe83a0d71b502f60e4c065e7fafd7bb3
party: library
