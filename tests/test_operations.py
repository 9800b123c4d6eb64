"""How many operations a step sends to its device."""

import torch

from benchmarks import operations


def test_views_and_allocations_are_not_counted_and_a_foreach_kernel_counts_once():
    x = torch.ones(4)
    with operations.Operations() as counted:
        torch._foreach_add_([x[:2], x.view(2, 2)[1], torch.empty_like(x)], 1)
        x.sin().sin()
    assert counted.counts == {"_foreach_add_": 1, "sin": 2}


def test_a_sam_step_costs_two_sgd_steps_and_a_few_operations_more():
    sgd, sam = (operations.count_step(method) for method in ("sgd", "sam"))
    assert (sgd["convolution_backward"], sam["convolution_backward"]) == (31, 62)
    # ResNet-32 has 95 weights and 99 buffers, so a guard on each would show.
    assert sam.total() <= min(950, 2 * sgd.total() + 38)
