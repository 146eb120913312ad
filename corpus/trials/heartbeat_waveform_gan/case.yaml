format: 1
run: failing.py
error: modified by an inplace operation
backward_node: AddmmBackward0
cause: Once warm-up ends, the generator loss is computed through the discriminator, whose optimizer then
  updates the saved weights in place before that loss is backpropagated.
culprit:
- failing.py:94
- failing.py:100
root_cause:
- failing.py:100
