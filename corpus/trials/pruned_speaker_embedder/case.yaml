format: 1
run: failing.py
error: returned nan values in its 0th output
backward_node: VarBackward0
cause: After more than 600 steps the proximal update shrinks a channel gate to exactly zero, so that channel
  has zero variance, and the infinite gradient of its square root becomes NaN in the backward of var.
culprit:
- failing.py:54
- failing.py:74
root_cause:
- failing.py:54
