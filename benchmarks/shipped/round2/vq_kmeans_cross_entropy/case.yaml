run: failing.py
check: nan
buggy:
- vector-quantize-pytorch==1.22.16
- einops==0.8.2
- einx==0.3.0
- frozendict==2.4.6
mended:
- vector-quantize-pytorch==1.22.17
- einops==0.8.2
- einx==0.3.0
- frozendict==2.4.6
cause: >-
  The distance to each code is the square root of a value clamped at zero. After k-means initialisation some
  codes equal an input vector, the distance is exactly zero, and the infinite slope of the root turns the
  gradient of the cross-entropy commitment loss into NaN.
root_cause:
- vector_quantize_pytorch/vector_quantize_pytorch.py:56
labelled_by: maintainers
source: https://github.com/lucidrains/vector-quantize-pytorch/commit/b1ea624ab578f71712c8354eac8296e7b252a652
party: library
