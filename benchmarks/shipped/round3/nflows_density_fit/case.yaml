run: failing.py
check: leak
buggy:
- nflows==0.11
mended:
- nflows==0.12
cause: Batch statistics are added into the running buffers without being detached. The buffers join the graph and
  keep every earlier step's graph alive.
root_cause:
- nflows/transforms/normalization.py:106
- nflows/transforms/normalization.py:107
labelled_by: maintainers
source: https://github.com/bayesiains/nflows/commit/36dcabc9dceef9be4b518232f57d9445e6511240
party: library
