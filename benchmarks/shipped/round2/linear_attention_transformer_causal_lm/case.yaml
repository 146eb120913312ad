run: failing.py
check: nan
buggy:
- linear-attention-transformer==0.18.0
- einops==0.8.2
- axial-positional-embedding==0.2.1
- linformer==0.2.1
- local-attention==1.2.2
- product-key-memory==0.1.10
mended:
- linear-attention-transformer==0.18.1
- einops==0.8.2
- axial-positional-embedding==0.2.1
- linformer==0.2.1
- local-attention==1.2.2
- product-key-memory==0.1.10
cause: >-
  With a blind spot larger than one, the running sum of keys is shifted by one bucket and padded with zeros.
  The normaliser of the first bucket is then one over zero, and multiplying it by the zero context gives NaN.
root_cause:
- linear_attention_transformer/linear_attention_transformer.py:228
labelled_by: maintainers
source: https://github.com/lucidrains/linear-attention-transformer/commit/a03db9495f3e5353137b06226d0b00df65a55b7c
party: library
