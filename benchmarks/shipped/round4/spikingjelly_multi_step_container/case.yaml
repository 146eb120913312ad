run: failing.py
error: modified by an inplace operation
buggy:
- spikingjelly==0.0.0.0.6
mended:
- spikingjelly==0.0.0.0.8
cause: The container adds the time axis to each step's output in place. A wrapped module that ends in ReLU has saved
  that very output for backward.
root_cause:
- spikingjelly/clock_driven/layer.py:825
labelled_by: model
source: https://github.com/fangwei123456/spikingjelly/commit/8b4305f26c7b6b259a2262d7c1b4a4b8bf7f6972
party: library
