"""Every form of the head in half precision, under autocast and TF32, and away from the host."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.head_forms import FORMS, build, curvatures, derivatives, inputs, leaves_of
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from hnnlib import CurvatureLearner, HyperbolicHead, ToBall, mlr_logits, set_curvature
from hnnlib.nn import geometry

aten = torch.ops.aten
HALVES = [torch.float16, torch.bfloat16]
#: The fused pass, the traced one, and second derivatives through each.
PASSES = [(False, 1), (True, 1), (False, 2), (True, 2)]


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.products = set(), set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations.add(function.overloadpacket)
        if function.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.mv):
            self.products.add(args[-1].dtype)
        return function(*args, **kwargs or {})


@pytest.fixture
def tf32():
    before = torch.get_float32_matmul_precision()
    yield lambda: torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("form", FORMS)
def test_a_half_model_keeps_its_type_and_its_slope_in_c(form, dtype):
    model, wide, x = build(form).to(dtype), build(form).to(dtype).float(), inputs().to(dtype)
    actual, expected = (
        derivatives(m, x, [x.requires_grad_(), *(c.requires_grad_() for c in curvatures(m))])
        for m, x in [(model, x), (wide, x.float())]
    )
    assert actual[0].dtype == dtype
    tolerance = 16 * torch.finfo(dtype).eps
    assert_close(actual, expected, check_dtype=False, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("form", FORMS)
def test_a_float32_model_or_autocast_gives_float32(form, dtype):
    x = inputs().to(dtype)
    expected = build(form)(x.float())
    assert torch.equal(build(form)(x), expected)
    with torch.autocast("cpu", dtype):
        assert torch.equal(build(form)(x), expected)
        assert build(form).to(dtype)(x).dtype == torch.float32


def test_a_slope_in_c_beyond_float16s_range_is_finite():
    torch.manual_seed(0)
    head = HyperbolicHead(5, 3, c=0.01, clip=None).half()
    head.c.requires_grad_()
    logits = head(30 * torch.randn(4096, 5).half())
    (slope,) = torch.autograd.grad(logits.float().abs().sum(), head.c)
    assert torch.finfo(torch.float16).max < slope.abs() < torch.inf


@pytest.mark.parametrize("dtype", HALVES)
def test_c_and_the_radius_are_never_rounded_to_half(dtype):
    head = HyperbolicHead(6, 3, c=0.1, clip=0.7).to(dtype)
    assert_close([head.c, head.clip], [torch.tensor(0.1), torch.tensor(0.7)], rtol=0, atol=0)
    set_curvature(head, 1.0001)
    assert head.c == torch.tensor(1.0001)
    assert head.double().c.dtype == head(inputs().double()).dtype == torch.float64


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALVES)
def test_a_learner_moves_a_half_models_c_by_a_step_that_half_would_lose(dtype):
    head, x, y = build("clipped").to(dtype), inputs().view(-1, 6).to(dtype), torch.arange(24) % 3
    optimizer = torch.optim.SGD(head.parameters())
    CurvatureLearner(head, F.cross_entropy, [(x, y)], optimizer, every=1, lr=2e-5).step(x, y)
    assert head.c != 0.5 and head.c.to(dtype) == 0.5


@pytest.mark.parametrize("dtype", HALVES)
def test_rounded_points_stay_inside_the_ball(dtype):
    points = ToBall(6, c=2.0, clip=None).to(dtype)(100 * inputs(20).to(dtype))
    reach = 2**0.5 * points.double().norm(dim=-1)
    assert reach.min() > 0.98 and reach.max() < 1


@pytest.mark.parametrize("form", FORMS)
def test_no_product_is_left_to_tf32_and_none_is_widened_without_it(form, tf32):
    def run():
        results = []
        with Watch() as watch:
            for in_c, order in PASSES:
                model, x = build(form), inputs()
                results += derivatives(model, x, leaves_of(model, x, in_c), order)
        return watch.products, results

    usual, expected = run()
    tf32()
    guarded, actual = run()
    assert usual <= {torch.float32} and len(guarded) == len(usual)
    assert guarded <= {torch.float64}
    assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["none", "tf32", "autocast"])
def test_compiled_products_are_not_rounded_in_either_direction(setting, tf32):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    types = []

    def keep(graph, _):
        nodes = (node for node in graph.graph.nodes if node.target is aten.mm.default)
        types.append({node.meta["val"].dtype for node in nodes})
        return make_boxed_func(graph)

    torch.compiler.reset()
    model = torch.compile(
        build("projected"), fullgraph=True, backend=aot_autograd(fw_compiler=keep)
    )
    if setting == "tf32":
        tf32()
    with torch.autocast("cpu") if setting == "autocast" else nullcontext():
        logits = model(inputs())
    logits.sum().backward()
    assert logits.dtype == torch.float32
    assert types == 2 * [{torch.float32 if setting == "none" else torch.float64}]


def assert_leaves_the_host_alone(run):
    """`meta` refuses any read of a value. `lift_fresh` is how Python data becomes a tensor."""
    with Watch() as watch:
        run()
    assert aten.mul in watch.operations
    assert not watch.operations & {aten._local_scalar_dense, aten.lift_fresh, aten._to_copy}


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("form", FORMS)
def test_no_pass_of_a_head_waits_for_the_device(form, device):
    for in_c, order in [(False, 1), (True, 2)]:
        model, x = build(form).to(device), inputs().to(device)
        leaves = leaves_of(model, x, in_c)
        assert_leaves_the_host_alone(lambda: derivatives(model, x, leaves, order))  # noqa: B023


FUNCTIONS = {
    name: getattr(geometry, name) for name in ("conformal_factor", "expmap0", "logmap0", "project")
} | {
    "mobius_add": lambda x, c: geometry.mobius_add(x, x.flip(0), c),
    "distance": lambda x, c: geometry.distance(x, x.flip(0), c),
    "expmap": lambda x, c: geometry.expmap(x, x.flip(0), c),
    "logmap": lambda x, c: geometry.logmap(x, x.flip(0), c),
    "mlr_logits": lambda x, c: mlr_logits(x, x, x.flip(0), c),
}


@pytest.mark.parametrize("number", [True, False])
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_pass_of_a_function_waits_for_the_device(name, device, number):
    x = (inputs().view(-1, 6) / 4).to(device).requires_grad_()
    c = 0.5 if number else torch.tensor(0.5, device=device, requires_grad=True)
    leaves = [x] if number else [x, c]
    assert_leaves_the_host_alone(lambda: derivatives(lambda x: FUNCTIONS[name](x, c), x, leaves, 2))
