"""The released designs still take arguments for which no search of rates is recorded."""

import pytest

from hnnlib.experiments.studies import classification, long_tail, poster, sensitivity

CIFAR_100, FROZEN = classification.SCRATCH_TASKS[1], classification.FROZEN_TASKS[0]


@pytest.mark.parametrize(
    ("design", "arguments", "setting", "value"),
    [
        (poster.dimension, {"values": [3]}, "dim", 3),
        (poster.dimension, {"task": CIFAR_100}, "dim", 2),
        (poster.gradients, {"task": CIFAR_100}, "rescale_gradient", True),
        (poster.clipping_radius, {"task": CIFAR_100}, "clip", 15),
        (classification.perturbed, {"task": FROZEN}, "c", 0.5),
        (classification.spectra, {"tasks": long_tail.TASKS[:1]}, "imbalance", 200),
        (sensitivity.radii, {"values": [0.3]}, "rho", 0.3),
        (sensitivity.periods, {"tasks": [FROZEN]}, "dataset", "cifar10"),
    ],
)
def test_a_design_lists_the_arms_that_were_asked_for(design, arguments, setting, value):
    assert value in [arm.settings.get(setting) for arm in design(**arguments)]
