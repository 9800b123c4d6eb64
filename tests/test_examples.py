"""The manual's examples, on untrained networks and colours that are easy to tell apart."""

import runpy
from pathlib import Path

import geoopt
import hypll.optim
import pytest
import timm
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import hnnlib

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "book" / "examples"


def example(file, name):
    return runpy.run_path(str(EXAMPLES / file))[name]


def colours(count, side=16):
    y = torch.arange(count) % 3
    x = 3 * torch.eye(3)[y].view(-1, 3, 1, 1) + torch.randn(count, 3, side, side)
    return DataLoader(TensorDataset(x, y), batch_size=12, shuffle=True)


def assert_learns(model, side=16, **options):
    """Returns the dtypes that the head was given and gave."""
    (head,) = (m for m in model.modules() if isinstance(m, hnnlib.HyperbolicHead))
    first, dtypes = next(model.parameters()), set()
    before = first.detach().clone()
    with head.register_forward_hook(lambda _, x, out: dtypes.add((x[0].dtype, out.dtype))):
        fit = example("training_loop.py", "fit")
        fit(model, colours(96, side), colours(12, side), epochs=3, lr=0.01, **options)
    x, y = colours(30, side).dataset.tensors
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        assert (model.eval()(x).argmax(1) == y).float().mean() >= 0.9
    assert 0 < head.c != 1 and not torch.equal(first, before)
    return dtypes


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_torchvision_model():
    # In float32, since most CPUs only emulate narrower types.
    assert_learns(
        example("torchvision_model.py", "hyperbolic_resnet")(3, None), dtype=torch.float32
    )


# At 16 pixels the last strided convolution sees a 1×1 map, whose bfloat16 gradient torch gets wrong
# on CPUs that have that type natively.
@pytest.mark.parametrize(("dtype", "side"), [(torch.bfloat16, 64), (torch.float16, 16)])
def test_a_timm_model_under_autocast(dtype, side):
    model = example("timm_model.py", "hyperbolic_timm")("test_resnet", 3, pretrained=False)
    dtypes = assert_learns(model, side, dtype=dtype)
    assert (dtype, torch.float32) in dtypes and {out for _, out in dtypes} == {torch.float32}


def test_a_compiled_backbone():
    graphs, aot_eager = [], torch._dynamo.lookup_backend("aot_eager")

    def backend(graph, inputs):
        graphs.append(graph)
        return aot_eager(graph, inputs)

    make = example("timm_model.py", "hyperbolic_timm")
    model = make("test_resnet", 3, pretrained=False, backend=backend)
    assert_learns(model, dtype=torch.float32)
    assert len(graphs) == 1  # neither a new c nor the learner's passes compile anything anew
    make("test_resnet", 3, pretrained=False).load_state_dict(model.state_dict())


def test_second_derivatives_pass_through_a_compiled_transformer():
    """Neither compiled code nor fused attention has them, so hnnlib must step round both."""
    model = timm.create_model("test_vit", img_size=16, patch_size=8, depth=1)
    model.head = hnnlib.HyperbolicHead(model.num_features, 3)
    model.compile(backend="aot_eager")
    loader, optimizer = colours(12), torch.optim.SGD(model.parameters())
    x, y = loader.dataset.tensors
    learner = hnnlib.CurvatureLearner.as_printed(model, F.cross_entropy, loader, optimizer, every=1)
    assert learner.step(x, y).value.isfinite().all() and model.head.c != 1
    (top,) = hnnlib.top_eigenvalues(lambda: F.cross_entropy(model(x), y), [model.cls_token], 1)
    assert top > 0


def tree_links(nodes=63):
    children = torch.arange(1, nodes)
    return torch.stack([children, (children - 1) // 2], 1)


@pytest.mark.parametrize("name", ["gcn", "lorentz"])
def test_a_graph_model_learns_the_links_of_a_tree_and_each_of_its_curvatures(name):
    links, draw = tree_links(), example("gcn_model.py", "link_batch")
    if name == "gcn":
        model = example("gcn_model.py", "LinkPredictor")(torch.eye(63), links, 4)
    else:
        model = example("geoopt_model.py", "LorentzEmbedding")(63, 4)
    optimizer = geoopt.optim.RiemannianAdam(model.parameters(), 0.05)
    batches, criterion = (
        [draw(links, 63, 64) for _ in range(105)],
        F.binary_cross_entropy_with_logits,
    )
    learned = example("plain_loop.py", "fit")(model, criterion, optimizer, batches[5:], batches[:5])
    pairs, labels = draw(links, 63)
    assert ((model(pairs) > 0) == labels).float().mean() > 0.85
    assert len(learned) == (2 if name == "gcn" else 1)
    assert all(abs(c - 1) > 0.01 for c in learned.values())


def test_a_hypll_model():
    y = torch.arange(60) % 3
    x = (torch.eye(3)[y] + 0.2 * torch.randn(60, 3)) / 2
    model = example("hypll_model.py", "make_model")(3, 3)
    optimizer = hypll.optim.RiemannianAdam(model.parameters(), 0.02)
    fit = example("plain_loop.py", "fit")
    learned = fit(model, F.cross_entropy, optimizer, [(x[:30], y[:30])] * 60, [(x[30:], y[30:])])
    assert (model(x).argmax(1) == y).float().mean() > 0.9
    assert list(learned) == ["0.ball.c", "2.ball.c"]
    assert all(abs(c - 0.693) > 0.01 for c in learned.values())
