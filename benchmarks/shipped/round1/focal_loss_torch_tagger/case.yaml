run: failing.py
error: Class values must be non-negative
buggy:
- focal-loss-torch==0.1.1
mended:
- focal-loss-torch==0.1.2
cause: Targets are one-hot encoded with the ignore index still in them, and the mask is applied only afterwards.
  The usual ignore index of -100 is not a valid class, so the encoding raises.
root_cause:
- focal_loss/focal_loss.py:55
- focal_loss/focal_loss.py:82
labelled_by: model
source: https://github.com/mathiaszinnen/focal_loss_torch/commit/04c151853973e231adc28f32017369d4bab2a5f6
party: library
