import torch

disc = torch.nn.Linear(1, 1)
score = disc(torch.ones(1, 1, requires_grad=True))
disc(torch.ones(1, 1)).backward()
torch.optim.Adam(disc.parameters()).step()
score.backward()
