format: 1
run: failing.py
error: it must override the setup_context staticmethod
cause: The straight-through rounding Function takes ctx in forward and has no setup_context, which ordinary
  backward accepts in pretraining and the torch.func per-sample gradients of fine-tuning reject.
culprit:
- failing.py:38
- failing.py:55
- failing.py:104
