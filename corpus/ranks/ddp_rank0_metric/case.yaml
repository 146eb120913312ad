run: -m torch.distributed.run --nproc-per-node=2 failing.py
signal: SIGABRT
cause: Only rank 0 calls all_reduce, which pairs up with rank 1's gradient bucket.
culprit:
- failing.py:34
- failing.py:36
