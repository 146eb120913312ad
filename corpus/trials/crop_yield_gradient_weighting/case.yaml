format: 1
run: failing.py
error: has changed the size of value
backward_node: TanhBackward0
cause: The gradient hook multiplies by a weight buffer sized for a full batch, so on the last batch, which
  holds one field, broadcasting enlarges the gradient.
culprit:
- failing.py:59
- failing.py:62
- failing.py:69
