"""A copy of a network that only embeds, with the work on its weights done once."""

import copy
from itertools import chain, pairwise

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

# In these, a batch norm that is listed after a convolution is the only reader of its output.
IN_ORDER = (nn.Sequential, ResNet, BasicBlock, Bottleneck)


@torch.no_grad()
def for_inference(network: nn.Module, bf16: bool) -> nn.Module:
    """Shares the weights that it does not change, and leaves `network` as it is."""
    shared = {id(each): each for each in chain(network.parameters(), network.buffers())}
    network = copy.deepcopy(network, shared).eval()
    for module in list(network.modules()):
        if type(module) in IN_ORDER:
            _fold_batch_norms(module)
    for layer in network.modules():
        if bf16 and type(layer) in (nn.Conv2d, nn.Linear):
            for name, weight in list(layer.named_parameters()):
                setattr(layer, name, nn.Parameter(weight.bfloat16(), requires_grad=False))
    return network


def _fold_batch_norms(module: nn.Module) -> None:
    for (_, layer), (name, norm) in pairwise(list(module.named_children())):
        if type(layer) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d:
            continue
        if norm.running_mean is not None and norm.running_var is not None:
            statistics = norm.running_mean, norm.running_var, norm.eps
            layer.weight, layer.bias = fuse_conv_bn_weights(
                layer.weight, layer.bias, *statistics, norm.weight, norm.bias
            )
            setattr(module, name, nn.Identity())
