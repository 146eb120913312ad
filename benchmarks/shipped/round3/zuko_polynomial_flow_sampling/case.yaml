run: failing.py
check: wrong-grad
buggy:
- zuko==1.4.1
mended:
- zuko==1.5.0
cause: The inverse is found by bisection, whose hand-written backward only returns gradients for the tensors listed
  as its parameters. The integration constant is added inside the inverted function but is left off that list, so
  the network outputs that produce it get zero gradient.
root_cause:
- zuko/transforms.py:875
- zuko/transforms.py:915
labelled_by: maintainers
source: https://github.com/probabilists/zuko/commit/1b4b08e5ae06353889e3c80b47acd516dcb2f39d
party: library
