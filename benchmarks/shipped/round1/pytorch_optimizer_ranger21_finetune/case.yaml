run: failing.py
check: update
buggy:
- pytorch-optimizer==2.5.1
mended:
- pytorch-optimizer==2.5.2
cause: The update phase skips a whole parameter group when the group's first parameter has no gradient. With the
  first layer frozen, no parameter is ever updated.
root_cause:
- pytorch_optimizer/optimizer/ranger21.py:250
- pytorch_optimizer/optimizer/ranger21.py:251
labelled_by: maintainers
source: https://github.com/kozistr/pytorch_optimizer/commit/e8981420754d96bc4363b9505ce78be3c9a55180
party: library
