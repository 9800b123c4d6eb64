"""The defaults for a user's own data, chosen to match the usual simple baseline.

Vectors get the settings of logistic regression, and photos get a frozen pretrained network.
"""

import math
from dataclasses import replace
from typing import Any

from hnnlib.backbones.registry import FROZEN_PREFIX
from hnnlib.backbones.small import FEATURE_NORM, LINEAR_NORM
from hnnlib.datasets.request import Request
from hnnlib.datasets.sources import SOURCES, Source
from hnnlib.experiments.planning.settings import Settings
from hnnlib.nn.head import CLIPPED_SLOPE
from hnnlib.optim.head_care import CLIPPED_GUARD

PHOTO_NETWORK = "resnet18.a1_in1k"
PHOTO_BACKBONE = FROZEN_PREFIX + PHOTO_NETWORK
#: SGD's learning rate for logits of slope 1 on inputs of norm 1. It is half of the largest at which
#: SGD with momentum 0.9 is stable.
LINEAR_RATE = 3.7
#: scikit-learn's C: the inverse of the penalty on the weights of standardised columns.
LINEAR_C = 2.0
LINEAR_STEPS = 1200


def suited_to_user(given: Settings, source: Source, request: Request) -> Source:
    """Return `source` with defaults that suit its data. A built-in data set keeps its own."""
    if given.dataset in SOURCES:
        return source
    data = source.load(request)
    if not data.is_images:
        return replace(source, defaults=_as_logistic(given, len(data.train), data.input_shape[0]))
    wants_training = given.augment or given.pretrained or given.init != "own"
    if not source.photos or given.backbone or wants_training:
        return source
    return replace(source, defaults={"backbone": PHOTO_BACKBONE})


def _as_logistic(given: Settings, samples: int, width: int) -> dict[str, Any]:
    """Return defaults under which the head, at c = 0, is logistic regression.

    They match scikit-learn's on standardised columns, with C = `LINEAR_C`. If the run has a
    network, a projection, several balls or another loss, there are none.
    """
    own = "none" if given.geometry == "euclidean" else "linear"
    plain = given.objective in ("ce", "drw") and given.dim is None and given.balls == 1
    if not plain or given.backbone not in (None, own):
        return {}
    slope = FEATURE_NORM if own == "none" else 4 * LINEAR_NORM * given.logit_scale
    if given.geometry == "clipped" and given.method == "learned":
        slope *= CLIPPED_SLOPE
    samples = given.train_size or samples
    batch_size = given.batch_size or min(max(samples // 4, 8), 128)
    # With few validation rows c would drift at random, so smaller data gets a lower limit on the
    # reach.
    guard = {"guard": round(min(math.sqrt(samples) / 40, CLIPPED_GUARD), 2)}
    return {
        "backbone": own,
        "batch_size": batch_size,
        "epochs": min(max(math.ceil(LINEAR_STEPS * batch_size / samples), 12), 300),
        "lr": 0.1 / slope if given.optimizer == "adam" else LINEAR_RATE / slope**2,
        "weight_decay": slope**2 / (LINEAR_C * samples * width),
        # The backbone's constant feature provides the bias, so the shifts can be slow. At a scale
        # of 0.1, this learning rate would make them unstable.
        "shift_scale": 0.02,
        "learner_options": guard if given.method == "learned" else {},
    }
