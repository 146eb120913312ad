run: failing.py
error: '''list'' object has no attribute ''dtype'''
buggy:
- pytorch-metric-learning==0.9.96
- scipy==1.17.1
mended:
- pytorch-metric-learning==0.9.97
- scipy==1.17.1
cause: Once the classes are far enough apart the miner finds no negative pairs, and the negative similarities arrive
  as an empty Python list. The loss reads their dtype before it checks that there are any pairs.
root_cause:
- pytorch_metric_learning/losses/ntxent_loss.py:16
labelled_by: maintainers
source: https://github.com/KevinMusgrave/pytorch-metric-learning/commit/58c47bf92c583e465c1559d7208eedc44de224e7
party: library
