run: failing.py
check: nan
buggy:
- pytorch-metric-learning==2.3.0
- scipy==1.17.1
mended:
- pytorch-metric-learning==2.4.0
- scipy==1.17.1
cause: Each sample's term is divided by its number of positives. A sample that is the only one of its class in the
  batch has none, so the division is 0/0 and the whole loss becomes NaN.
root_cause:
- pytorch_metric_learning/losses/pnp_loss.py:71
labelled_by: maintainers
source: https://github.com/KevinMusgrave/pytorch-metric-learning/commit/25f800f0bfdd9aab171795dc2251bdc18a431c0d
party: library
