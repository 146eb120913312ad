run: failing.py
check: leak
buggy:
- spikingjelly==0.0.0.0.14
- loguru==0.7.3
- tensorboard==2.20.0
- protobuf==5.29.5
- absl-py==2.3.1
mended:
- spikingjelly==2.0.0
- loguru==0.7.3
- tensorboard==2.20.0
- protobuf==5.29.5
- absl-py==2.3.1
cause: The learner's monitors record spikes with their autograd history. These are folded into running traces that
  last from step to step, so every forward pass's graph stays alive.
root_cause:
- spikingjelly/activation_based/learning.py:255
- spikingjelly/activation_based/learning.py:256
labelled_by: maintainers
source: https://github.com/fangwei123456/spikingjelly/pull/703
party: library
