"""Every form of the head under torch.compile, vmap and ONNX, against eager mode."""

import copy

import onnxruntime
import pytest
import torch
from support.head_forms import FORMS, build, curvatures, derivatives, inputs, leaves_of
from torch.func import functional_call, stack_module_state, vmap
from torch.testing import assert_close

from hnnlib import set_curvature
from hnnlib.nn import geometry

NEAR = {"rtol": 2e-4, "atol": 2e-4}


def compiled(model, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend=backend)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_it_compiles_whole(form):
    model, x = build(form), inputs()
    leaves = leaves_of(model, x, in_c=True)
    assert_close(derivatives(compiled(model), x, leaves), derivatives(model, x, leaves), **NEAR)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "backend"), [("flat", "aot_eager"), ("plain", "aot_eager"), ("balls", "inductor")]
)
def test_it_compiles_for_ordinary_training(form, backend):
    model, x = build(form), inputs()
    model.normal.data[0] = 0
    leaves = leaves_of(model, x, in_c=False)
    actual = derivatives(compiled(model, backend), x, leaves)
    assert_close(actual, derivatives(model, x, leaves), **NEAR)


@pytest.mark.slow
def test_compiled_code_follows_a_new_c_and_new_shots():
    model, x = build("protonet"), inputs()
    fast = compiled(model, "eager")
    before = fast(x)
    set_curvature(model, 0.1)
    assert_close(fast(x), model(x))
    assert not torch.allclose(fast(x), before)
    model.classifier.shots.fill_(3)
    assert fast(x).shape == (6, 3)


@pytest.mark.slow
def test_a_geometry_function_compiles_with_c_as_a_number():
    x, y = inputs() / 4
    fast = compiled(geometry.distance, "eager")
    for c in (0.5, 0.0, 0.25):
        assert_close(fast(x, y, c), geometry.distance(x, y, c))


@pytest.mark.parametrize("form", FORMS)
def test_stacked_models_have_each_ones_values_and_two_derivatives(form):
    models, x = [build(form, seed).double() for seed in range(2)], inputs().double()
    for c in curvatures(models[1]):
        c.mul_(0.3)
    for model in models:  # a plain head cannot measure its scales under vmap
        model(x)
    weights, buffers = stack_module_state(models)
    skeleton = copy.deepcopy(models[0]).to("meta")
    together = vmap(lambda state, x: functional_call(skeleton, state, x), in_dims=(0, None))
    stacked_c = [t.requires_grad_() for name, t in buffers.items() if name.split(".")[-1] == "c"]
    leaves = [*weights.values(), *stacked_c]
    actual = derivatives(lambda x: together(weights | buffers, x), x, leaves, order=2)
    each = [derivatives(m, x, leaves_of(m, x, in_c=True)[1:], order=2) for m in models]
    expected = [torch.stack(parts) for parts in zip(*each, strict=True)]
    assert_close(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_onnxruntime_agrees_at_any_batch_size(form):
    model = build(form).eval()
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(model, (inputs(),), dynamic_shapes=batch, dynamo=True)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for x in (inputs(1), 2 * inputs(5), 1e-3 * inputs(3)):
        (actual,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        assert_close(torch.from_numpy(actual), model(x), **NEAR)
