run: failing.py
check: leak
buggy:
- vector-quantize-pytorch==1.6.17
- einops==0.8.2
mended:
- vector-quantize-pytorch==1.6.18
- einops==0.8.2
cause: >-
  The moving average of the code sums is updated in place from the encoder's output without being detached.
  The buffer gains a grad_fn that links to the graph of every earlier step, so those graphs are never freed.
root_cause:
- vector_quantize_pytorch/vector_quantize_pytorch.py:456
labelled_by: maintainers
source: https://github.com/lucidrains/vector-quantize-pytorch/commit/dea3bfa6ca28c54fcb4e34f167f7c4f053b040b7
party: library
