import torch


class RoundThrough(torch.autograd.Function):
    def forward(ctx, x):
        return x.round()


torch.func.grad(RoundThrough.apply)(torch.ones(()))
