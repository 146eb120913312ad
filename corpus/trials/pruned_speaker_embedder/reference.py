import torch

torch.autograd.set_detect_anomaly(True)
torch.zeros(2, requires_grad=True).var().sqrt().backward()
