run: failing.py
check: wrong-grad
buggy:
- memory-efficient-attention-pytorch==0.0.25
- einops==0.8.2
mended:
- memory-efficient-attention-pytorch==0.0.26
- einops==0.8.2
cause: >-
  The hand-written backward does not rebuild the attention weights of the forward pass. It scales the saved
  queries, which were scaled already, and leaves out the shift that forward subtracts before the exponential,
  so the gradients are far too large.
root_cause:
- memory_efficient_attention_pytorch/cosine_sim_flash_attention.py:40
- memory_efficient_attention_pytorch/cosine_sim_flash_attention.py:132
- memory_efficient_attention_pytorch/cosine_sim_flash_attention.py:133
- memory_efficient_attention_pytorch/cosine_sim_flash_attention.py:139
labelled_by: maintainers
source: https://github.com/lucidrains/memory-efficient-attention-pytorch/commit/35559a05572f9d4eb982a8e2e399b40a2d61b85c
party: library
