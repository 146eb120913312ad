import torch

torch.ones(1, requires_grad=True).argmax().float().backward()
