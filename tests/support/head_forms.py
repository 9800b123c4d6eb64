"""Every form of the head, and a way to run it forward and backward."""

import torch
from torch import nn

from hnnlib import FromBall, HyperbolicHead, HyperbolicLinear, ToBall
from hnnlib.objectives.cosine import CosineHead, HyperbolicCosineHead
from hnnlib.objectives.episode_heads import (
    AdaptedClassifier,
    EuclideanEpisodeHead,
    HyperbolicEpisodeHead,
    PrototypeClassifier,
)


def two_shot(classifier):
    classifier.shots.fill_(2)
    return classifier


FORMS = {
    "clipped": lambda: HyperbolicHead(6, 3, c=0.5),
    "plain": lambda: HyperbolicHead(6, 3, c=0.5, clip=None),
    "projected": lambda: HyperbolicHead(6, 3, dim=4),
    "balls": lambda: HyperbolicHead(6, 3, c=[0.0, 2.0], balls=2),
    "flat": lambda: HyperbolicHead(6, 3, c=0.0, clip=None),
    "rescaled": lambda: HyperbolicHead(6, 3, rescale_gradient=True),
    "cosine": lambda: HyperbolicCosineHead(6, 3, scale=2, dim=4),
    "flat cosine": lambda: CosineHead(6, 3, scale=2, dim=4),
    "protonet": lambda: HyperbolicEpisodeHead(6, two_shot(PrototypeClassifier(None)), balls=2),
    "maml": lambda: HyperbolicEpisodeHead(6, two_shot(AdaptedClassifier(4, 1.0, 1, 0.1)), dim=4),
    "flat protonet": lambda: EuclideanEpisodeHead(
        6, two_shot(PrototypeClassifier(None, squared=True)), dim=4
    ),
    "stack": lambda: nn.Sequential(
        ToBall(6, dim=5, c=0.5), HyperbolicLinear(5, 4, c=0.5), FromBall(c=0.5)
    ),
}


def build(form, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return FORMS[form]()


def inputs(count=2):
    """Episodes of 3 ways and 4 samples, which to the other heads are just leading axes."""
    generator = torch.Generator().manual_seed(count)
    return 0.5 * torch.randn(count, 3, 4, 6, generator=generator)


def curvatures(model):
    return [module.c for module in model.modules() if hasattr(module, "c")]


def leaves_of(model, x, in_c):
    extra = curvatures(model) if in_c else []
    return [t.requires_grad_() for t in (x, *model.parameters(), *extra)]


def derivatives(call, x, leaves, order=1):
    """The output, its loss's gradients and, at order 2, the gradients of their sum."""
    output = call(x)
    first = torch.autograd.grad(output.float().sin().sum(), leaves, create_graph=order == 2)
    if order == 1:
        return [output, *first]
    return [output, *first, *torch.autograd.grad(sum(t.sum() for t in first), leaves)]
