run: failing.py
error: must match the size of tensor
buggy:
- memory-efficient-attention-pytorch==0.0.18
- einops==0.8.2
mended:
- memory-efficient-attention-pytorch==0.0.19
- einops==0.8.2
cause: >-
  The hand-written backward works on one bucket of queries at a time, but computes the softmax correction term
  from the whole output and its whole gradient. With more than one query bucket its length does not match the
  bucket's.
root_cause:
- memory_efficient_attention_pytorch/flash_attention.py:159
labelled_by: maintainers
source: https://github.com/lucidrains/memory-efficient-attention-pytorch/commit/7ce4d634a05a612088edf1b0070736d81d753eb1
party: library
