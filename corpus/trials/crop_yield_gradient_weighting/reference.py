import torch

z = torch.ones(1, requires_grad=True).tanh()
z.register_hook(lambda grad: grad * torch.ones(2))
z.backward()
