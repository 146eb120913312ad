run: -m torch.distributed.run --nproc-per-node=2 failing.py
hang: 25
cause: 33 rows give rank 0 three batches and rank 1 two. Rank 0 waits in backward, and rank 1 in the barrier.
culprit:
- failing.py:28
- failing.py:29
- failing.py:32
innocent:
- failing.py:35
