run: failing.py
check: all
cause: The forward pass calls the module inside the DDP wrapper, so no gradient is averaged and the two ranks train
  two different models.
culprit:
- failing.py:19
source: https://github.com/OrderLab/TrainCheck-Evaluation-Workloads
