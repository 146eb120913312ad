run: failing.py
error: modified by an inplace operation
buggy:
- mixture-of-experts==0.2.0
mended:
- mixture-of-experts==0.2.1
cause: >-
  The density proxy is another name for the gate's softmax output, and the inner gate multiplies it in place
  by the importance mask. Softmax needs its own output for backward.
root_cause:
- mixture_of_experts/mixture_of_experts.py:142
labelled_by: maintainers
source: https://github.com/lucidrains/mixture-of-experts/commit/04201ee9d1add6913032b3cb75c7b59b289b16de
party: library
