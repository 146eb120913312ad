run: failing.py
against: true
buggy:
- egnn-pytorch==0.1.6
- einops==0.8.2
mended:
- egnn-pytorch==0.1.7
- einops==0.8.2
cause: >-
  The ranking used to choose neighbours is a view of the squared distances, and it is overwritten in place
  with marker values. The edge network then sees those markers in place of the true distances of bonded
  neighbours, and no gradient flows through them.
root_cause:
- egnn_pytorch/egnn_pytorch.py:187
labelled_by: maintainers
source: https://github.com/lucidrains/egnn-pytorch/commit/878dd8e47754edb50658d79f2a8e1d412448dc26
party: library
