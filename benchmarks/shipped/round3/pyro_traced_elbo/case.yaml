run: failing.py
against: true
buggy:
- pyro-ppl==1.8.5
- pyro-api==0.1.2
- opt-einsum==3.3.0
- tqdm==4.66.5
mended:
- pyro-ppl==1.8.6
- pyro-api==0.1.2
- opt-einsum==3.3.0
- tqdm==4.66.5
cause: The traced function returns the ELBO, but its caller treats that value as the loss and does not negate it.
  Each step reports a loss of the wrong sign, while the gradients are right.
root_cause:
- pyro/infer/tracegraph_elbo.py:415
- pyro/infer/tracegraph_elbo.py:421
labelled_by: maintainers
source: https://github.com/pyro-ppl/pyro/commit/e20a65c3bb2722bc44c711c79039521dd00ca531
party: library
