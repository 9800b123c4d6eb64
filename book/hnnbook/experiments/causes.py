"""The method built up one step at a time, to see which step earns its gain."""

from dataclasses import replace

from hnnbook.experiments import classification, few_shot, long_tail, noisy_labels
from hnnbook.experiments.definition import Experiment
from hnnbook.experiments.methods import CLIPPED, FLAT, LEARNER, PAPER, PLAIN, ROWS, SAM, SGD

#: Each row is named for what it adds. The last two each add to the fixed curvature.
CLIPPED_STEPS = Experiment(
    rows={
        "ENNs": ROWS["ENNs"],
        "Clipping": SGD | CLIPPED | {"c": 0.0},
        "The logits' scale": SGD | CLIPPED | FLAT,
        "SAM": SAM | CLIPPED | FLAT,
        "A fixed curvature": SAM | CLIPPED,
        "The paper's method": PAPER | CLIPPED,
        "hnnlib's learner": LEARNER | CLIPPED,
    },
    tasks=[
        *classification.TINY,
        *classification.FROZEN,
        *(long_tail.frozen(*cell) for cell in long_tail.CELLS if cell[-1] == 100),
        noisy_labels.EMLC,
        few_shot.FROZEN[0],
    ],
    paper={"tasks": [long_tail.MAIN]},
    quick={"tasks": [long_tail.frozen("cifar100", "drw", 100)]},
)
PLAIN_STEPS = replace(
    CLIPPED_STEPS,
    rows={
        "ENNs": ROWS["ENNs"],
        "The logits' scale": SGD | PLAIN | FLAT,
        "SAM": SAM | PLAIN | FLAT,
        "A fixed curvature": SAM | PLAIN,
        "The paper's method": PAPER | PLAIN,
        "hnnlib's learner": LEARNER | PLAIN,
    },
)
