run: failing.py
error: derivative for aten::_coalesced_ is not implemented
buggy:
- torch-geometric==2.5.3
- PyYAML==6.0.5
- anyio==4.16.0
- charset-normalizer==3.5.3
- h11==0.16.0
- httpcore2==2.18.4
- httpx2==2.18.4
- huggingface_hub==2.8.0
- idna==3.22
- packaging==26.4
- pillow==13.0.0
- psutil==7.2.2
- regex==2026.12.28
- scipy==1.17.1
- tokenizers==0.23.3
- tqdm==4.70.2
- transformers==5.27.1
- truststore==0.10.5
mended:
- torch-geometric==2.6.0
- PyYAML==6.0.5
- anyio==4.16.0
- charset-normalizer==3.5.3
- h11==0.16.0
- httpcore2==2.18.4
- httpx2==2.18.4
- huggingface_hub==2.8.0
- idna==3.22
- packaging==26.4
- pillow==13.0.0
- psutil==7.2.2
- regex==2026.12.28
- scipy==1.17.1
- tokenizers==0.23.3
- tqdm==4.70.2
- transformers==5.27.1
- truststore==0.10.5
cause: The sparse adjacency is marked as coalesced with a private in-place method that has no derivative. Backward
  fails there once the edge weights require grad.
root_cause:
- torch_geometric/utils/sparse.py:206
labelled_by: maintainers
source: https://github.com/pyg-team/pytorch_geometric/pull/9626
party: library
