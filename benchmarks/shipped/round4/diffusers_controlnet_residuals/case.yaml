run: failing.py
error: modified by an inplace operation
buggy:
- diffusers==0.14.0
- transformers==4.39.3
- tokenizers==0.15.2
- accelerate==0.27.2
- huggingface_hub==0.21.4
- PyYAML==6.0.5
- annotated-types==0.8.0
- certifi==2026.10.19.post1
- charset-normalizer==3.5.3
- idna==3.22
- packaging==26.4
- pillow==13.0.0
- pydantic==2.14.4
- pydantic_core==2.50.5
- regex==2026.12.28
- requests==2.34.2
- safetensors==0.8.0
- scipy==1.17.1
- setuptools==84.2.1
- tqdm==4.70.2
- typing-inspection==0.4.5
- urllib3==2.8.1
mended:
- diffusers==0.15.0
- transformers==4.39.3
- tokenizers==0.15.2
- accelerate==0.27.2
- huggingface_hub==0.21.4
- PyYAML==6.0.5
- annotated-types==0.8.0
- certifi==2026.10.19.post1
- charset-normalizer==3.5.3
- idna==3.22
- packaging==26.4
- pillow==13.0.0
- pydantic==2.14.4
- pydantic_core==2.50.5
- regex==2026.12.28
- requests==2.34.2
- safetensors==0.8.0
- scipy==1.17.1
- setuptools==84.2.1
- tqdm==4.70.2
- typing-inspection==0.4.5
- urllib3==2.8.1
cause: The UNet adds the ControlNet's residuals to its skip activations in place. Later layers of the down path
  have already saved those activations for backward.
root_cause:
- diffusers/models/unet_2d_condition.py:600
labelled_by: maintainers
source: https://github.com/huggingface/diffusers/pull/2586
party: library
