run: failing.py
against: true
buggy:
- vector-quantize-pytorch==0.10.11
- einops==0.8.2
mended:
- vector-quantize-pytorch==0.10.12
- einops==0.8.2
cause: >-
  Each stage's straight-through output is subtracted from the residual without being detached, which cancels
  the residual's gradient with respect to the input. Only the first stage sends any gradient to the encoder,
  and the later commitment losses have no effect.
root_cause:
- vector_quantize_pytorch/residual_vq.py:106
labelled_by: maintainers
source: https://github.com/lucidrains/vector-quantize-pytorch/commit/ecf2f7c7c7701029488500b6b3d46b7c895063bf
party: library
