run: failing.py
check: no-grad
buggy:
- FLASH-pytorch==0.0.6
- einops==0.8.2
mended:
- FLASH-pytorch==0.0.7
- einops==0.8.2
cause: >-
  The gated attention unit builds a LayerNorm but feeds the raw input to both of its projections. The norm's
  weight and bias never get a gradient.
root_cause:
- flash_pytorch/flash_pytorch.py:63
- flash_pytorch/flash_pytorch.py:65
labelled_by: maintainers
source: https://github.com/lucidrains/FLASH-pytorch/commit/d6a7f8a93e670b06d4abb2504b48ea8191b60e07
party: library
