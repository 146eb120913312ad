run: failing.py
check: no-grad
buggy:
- x-transformers==1.44.4
- einops==0.8.2
- einx==0.3.0
- frozendict==2.4.6
- loguru==0.7.3
- packaging==24.2
mended:
- x-transformers==1.44.5
- einops==0.8.2
- einx==0.3.0
- frozendict==2.4.6
- loguru==0.7.3
- packaging==24.2
cause: >-
  The conditioning vector is prepared for injection, but it is added to the stream only when the unrelated
  reinject_input flag is on. It never enters the graph, so the module that produces it gets no gradient.
root_cause:
- x_transformers/x_transformers.py:2285
labelled_by: maintainers
source: https://github.com/lucidrains/x-transformers/commit/4cbf0144d15a91c4709b33ad0a43a23b3e4a082c
party: library
