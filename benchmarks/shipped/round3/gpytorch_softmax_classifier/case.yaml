run: failing.py
against: true
buggy:
- gpytorch==1.13
- linear-operator==0.5.3
- jaxtyping==0.2.19
- typeguard==2.13.3
- scipy==1.17.1
- mpmath==1.3.0
mended:
- gpytorch==1.14
- linear-operator==0.6
- jaxtyping==0.2.19
- typeguard==2.13.3
- scipy==1.17.1
- mpmath==1.3.0
cause: The likelihood tests its boolean option against None, so False counts as on. A random trainable mixing matrix
  is created and applied to the scores although the user turned it off.
root_cause:
- gpytorch/likelihoods/softmax_likelihood.py:44
labelled_by: maintainers
source: https://github.com/cornellius-gp/gpytorch/commit/3b2aad8dd4ad0d8c6e8237ec0a048c8e85308e35
party: library
