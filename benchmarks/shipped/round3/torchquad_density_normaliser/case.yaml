run: failing.py
error: support the deepcopy protocol
buggy:
- torchquad==0.2.1
- matplotlib==3.9.2
- contourpy==1.3.0
- cycler==0.12.1
- fonttools==4.54.1
- kiwisolver==1.4.7
- packaging==24.1
- pillow==10.4.0
- pyparsing==3.1.4
- python-dateutil==2.9.0.post0
- six==1.16.0
mended:
- torchquad==0.2.3
- loguru==0.7.2
- matplotlib==3.9.2
- contourpy==1.3.0
- cycler==0.12.1
- fonttools==4.54.1
- kiwisolver==1.4.7
- packaging==24.1
- pillow==10.4.0
- pyparsing==3.1.4
- python-dateutil==2.9.0.post0
- six==1.16.0
cause: The adaptive grid's edges are rewritten from integrand values that still carry a graph, so the edges become
  non-leaf tensors. The next update of the grid deep-copies them, which autograd does not allow.
root_cause:
- torchquad/integration/vegas_map.py:184
- torchquad/integration/vegas_map.py:199
- torchquad/integration/vegas_map.py:201
labelled_by: maintainers
source: https://github.com/esa/torchquad/commit/a16803460ac7534732cd88cd4867ff3a257938a5
party: library
