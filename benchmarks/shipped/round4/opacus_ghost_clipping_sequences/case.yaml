run: failing.py
against: true
buggy:
- opacus==1.5.3
- opt-einsum==3.4.0
- charset-normalizer==3.5.3
- scipy==1.17.1
mended:
- opacus==1.5.4
- opt-einsum==3.4.0
- charset-normalizer==3.5.3
- scipy==1.17.1
cause: For inputs with a sequence axis, the per-sample norm of a linear layer's bias gradient sums the squares of
  the Gram matrix's entries in place of the entries. The norms, and so the clipping factors and the updates, are
  wrong.
root_cause:
- opacus/grad_sample/linear.py:87
- opacus/grad_sample/linear.py:88
labelled_by: maintainers
source: https://github.com/pytorch/opacus/pull/751
party: library
