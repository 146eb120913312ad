run: failing.py
check: no-grad
buggy:
- compressive-transformer-pytorch==0.3.20
- mogrifier==0.0.3
mended:
- compressive-transformer-pytorch==0.3.21
- mogrifier==0.0.3
cause: >-
  The reconstruction loss is the only thing that trains the compression network, since memories are detached
  between segments. The keys and values made from the compressed memory are detached along with the targets,
  so the compression convolution never gets a gradient.
root_cause:
- compressive_transformer_pytorch/compressive_transformer_pytorch.py:268
labelled_by: maintainers
source: https://github.com/lucidrains/compressive-transformer-pytorch/commit/d34aab11398a399896e1f9014ffb5db431eb16b8
party: library
