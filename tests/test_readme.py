import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from hnnbook.answers import README_BLOCK, readme_findings
from hnnbook.commands.notebooks import README_PICTURE, front_picture

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def test_the_loop_trains_and_moves_the_curvature():
    torch.manual_seed(0)
    y = torch.arange(64) % 4
    batches = [(torch.eye(8)[y] + 0.1 * torch.randn(64, 8), y) for _ in range(42)]
    names = {"backbone": nn.Linear(8, 512), "train_loader": batches[2:], "val_loader": batches[1:2]}
    loop = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    exec(loop, names)
    model, (x, y) = names["model"], batches[0]
    assert (model(x).argmax(1) == y).all()
    assert F.cross_entropy(model(x), y) < 2  # guessing among the head's 100 classes gives 4.6
    assert model[1].c != 1


def test_it_links_every_manual_page_and_no_missing_file():
    linked = {ROOT / link for link in re.findall(r"\]\((?!http)([^)#]+)", README)}
    assert [path for path in linked if not path.exists()] == []
    assert set((ROOT / "book" / "manual").glob("*.md")) - linked == set()


def test_its_findings_and_its_picture_are_those_of_the_records():
    assert README_BLOCK.search(README)[0] == readme_findings(), "Run make notebooks."
    assert README_PICTURE.read_bytes() == front_picture()
