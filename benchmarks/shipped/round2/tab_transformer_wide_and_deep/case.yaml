run: failing.py
error: modified by an inplace operation
buggy:
- tab-transformer-pytorch==0.2.5
- einops==0.8.2
mended:
- tab-transformer-pytorch==0.2.6
- einops==0.8.2
cause: >-
  FTTransformer adds its per-column offsets to the caller's tensor of category indices in place. An embedding
  that looked up the same indices earlier has saved them for backward.
root_cause:
- tab_transformer_pytorch/ft_transformer.py:188
labelled_by: maintainers
source: https://github.com/lucidrains/tab-transformer-pytorch/commit/bcd9b8be91cf6cf56eb061e023064656f0519055
party: library
