run: failing.py
check: nan
buggy:
- brevitas==0.11.0
- dependencies==2.0.1
- unfoldNd==0.2.3
- setuptools==69.5.1
- charset-normalizer==3.5.3
- packaging==26.4
- scipy==1.17.1
mended:
- brevitas==0.12.0
- dependencies==2.0.1
- unfoldNd==0.2.3
- setuptools==69.5.1
- charset-normalizer==3.5.3
- packaging==26.4
- scipy==1.17.1
cause: A power-of-two scale takes the logarithm of the weights' largest magnitude before any clamp. For all-zero
  weights the forward pass is rescued by a later clamp, but the backward of log2 at zero gives NaN.
root_cause:
- brevitas/core/scaling/runtime.py:93
labelled_by: model
source: https://github.com/Xilinx/brevitas/pull/1097
party: library
