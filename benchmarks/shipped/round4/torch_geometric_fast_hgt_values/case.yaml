run: failing.py
check: no-grad
buggy:
- torch-geometric==2.3.0
- PyYAML==6.0.5
- anyio==4.16.0
- charset-normalizer==3.5.3
- h11==0.16.0
- httpcore2==2.18.4
- httpx2==2.18.4
- huggingface_hub==2.8.0
- idna==3.22
- packaging==26.4
- psutil==7.2.2
- pyparsing==3.3.4
- scipy==1.17.1
- tqdm==4.70.2
- truststore==0.10.5
mended:
- torch-geometric==2.3.1
- PyYAML==6.0.5
- anyio==4.16.0
- charset-normalizer==3.5.3
- h11==0.16.0
- httpcore2==2.18.4
- httpx2==2.18.4
- huggingface_hub==2.8.0
- idna==3.22
- packaging==26.4
- psutil==7.2.2
- pyparsing==3.3.4
- scipy==1.17.1
- tqdm==4.70.2
- truststore==0.10.5
cause: The values are passed through the relation transform meant for the keys. The values' own relation transform
  is never called, so its weights get no gradient.
root_cause:
- torch_geometric/nn/conv/fast_hgt_conv.py:130
labelled_by: maintainers
source: https://github.com/pyg-team/pytorch_geometric/pull/7050
party: library
