run: failing.py
error: must match the size of tensor b
buggy:
- geomloss==0.2.3
mended:
- geomloss==0.2.4
cause: The soft minimum flattens its result and so loses the batch dimension. With more than one cloud in the batch,
  the potentials no longer match the shape of the log weights that the Sinkhorn loop adds to them.
root_cause:
- geomloss/sinkhorn_samples.py:33
labelled_by: maintainers
source: https://github.com/jeanfeydy/geomloss/commit/4e09e3bfd376d92f2bb7efdf0854a5b7c756eb0d
party: library
