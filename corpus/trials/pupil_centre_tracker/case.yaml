format: 1
run: failing.py
error: element 0 of tensors does not require grad and does not have a grad_fn
cause: When the annealed temperature falls below 0.1, the readout switches from softmax to a one-hot argmax,
  which cuts the only path from the loss to the parameters.
culprit:
- failing.py:49
