run: failing.py
error: stack expects each tensor to be equal size
buggy:
- opacus==1.4.1
- opt-einsum==3.4.0
- charset-normalizer==3.5.3
- scipy==1.17.1
mended:
- opacus==1.5.0
- opt-einsum==3.4.0
- charset-normalizer==3.5.3
- scipy==1.17.1
cause: With batch_first, the attention layer moves the sequence axis to the front before its linear projections,
  and moves it back only after the output projection. The per-sample gradient hooks take the first axis for the
  batch, so these layers get one gradient per position and not per sample.
root_cause:
- opacus/layers/dp_multihead_attention.py:209
- opacus/layers/dp_multihead_attention.py:356
- opacus/layers/dp_multihead_attention.py:358
- opacus/layers/dp_multihead_attention.py:361
labelled_by: maintainers
source: https://github.com/pytorch/opacus/pull/651
party: library
