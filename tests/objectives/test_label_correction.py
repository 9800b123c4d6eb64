import math
import subprocess
import sys

import pytest
import torch

from hnnlib.objectives.label_correction import corrected_labels, gate_loss


def test_a_corrected_label_on_a_worked_example():
    gate, teacher = torch.tensor([[math.log(3)]]), torch.tensor([[0.2, 0.2, 0.6]]).log()
    corrected = corrected_labels(gate, teacher, torch.tensor([0]))
    assert corrected[0].tolist() == pytest.approx([0.8, 0.05, 0.15])


def test_the_gate_must_reject_the_teachers_top_wrong_class():
    def gate(features, labels):
        return torch.tensor([0.9, 0.6, 0.2]).logit()[labels, None]

    teacher = torch.tensor([[5.0, 1.0, 2.0], [0.0, 0.0, 9.0]])
    loss = gate_loss(gate, None, teacher, torch.tensor([0, 1]))
    # The first label is changed to class 2, and the second stays.
    assert loss.item() == pytest.approx(-(math.log(1 - 0.2) + math.log(0.6)) / 2)


@pytest.mark.slow
def test_the_first_slope_of_a_process_gives_no_warning():
    code = """
import torch
from hnnlib.objectives.label_correction import log_softmax_slope
model = torch.nn.Linear(2, 2)
log_softmax_slope(model, model.state_dict(), {"bias": torch.ones(2)}, torch.ones(1, 2))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr == ""
