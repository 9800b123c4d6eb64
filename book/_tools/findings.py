"""Write the README's findings from the records. The book's front page includes them."""

import re
import textwrap
from pathlib import Path

from hnnlib.experiments.folders import published_results
from hnnlib.experiments.studies import ablation, sweeps
from hnnlib.report import paired_difference
from hnnlib.report.chapters import Chapter, contrasts, speed, sweep

README = Path(__file__).resolve().parents[2] / "README.md"
BLOCK = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- end of findings -->)", re.DOTALL)


def against_sweeps(chapter: Chapter) -> list[str]:
    results = chapter.results(sweeps.arms())
    gaps = list(sweep.shortfalls(results).values())
    close = sum(not contrasts.trails(gap) for gap in gaps)
    signs = [gap.sign for gap in gaps if gap is not None]
    flat = {
        task: paired_difference(
            results.rows(task, "Learned from 1"), results.rows(task, "Euclidean + SAM")
        )
        for task in results.tasks
    }
    wins = [task for task, gap in flat.items() if gap is not None and gap.sign > 0]
    losses = [task for task, gap in flat.items() if gap is not None and gap.sign < 0]
    return [
        f"One learned run came within {contrasts.TOLERANCE} points of the best fixed c, or above "
        f"it, in {close} of {len(gaps)} comparisons. It was clearly better in {signs.count(1)} "
        f"and clearly worse in {signs.count(-1)}.",
        f"Against a Euclidean head with SAM, it was clearly better on {len(wins)} of {len(flat)} "
        f"tasks ({'; '.join(wins) or 'none'}) and clearly worse on {len(losses)} "
        f"({'; '.join(losses) or 'none'}).",
    ]


def against_simpler_rules(chapter: Chapter) -> str:
    short = contrasts.falls_short(chapter.results(ablation.published_arms()), "The learner")
    printed, direct, unsharp = (
        f"{sum(short[name].values())} of {len(short[name])}"
        for name in ("As printed", "Direct gradient only", "No sharpness term")
    )
    return (
        f"The algorithm as printed trailed ours by over {contrasts.TOLERANCE} points on {printed} "
        f"tasks, the direct gradient with no solve on {direct}, and ours without the paper's "
        f"sharpness term on {unsharp}."
    )


def cost() -> str:
    networks = speed.read_benchmark("learner")["results"]["networks"]
    shapes = speed.read_benchmark("mlr")["results"]["shapes"]
    time = max(each["seconds"]["learned"] / each["seconds"]["sam"] for each in networks)
    head = min(each["seconds"]["geoopt"] / each["seconds"]["hnnlib"] for each in shapes)
    return (
        f"Learning c took at most {time:.2f} times as long as SAM alone, and the head was at least "
        f"{int(head)} times as fast as geoopt's."
    )


def with_findings(readme: str) -> str:
    chapter = Chapter(results_dir=published_results())
    findings = [*against_sweeps(chapter), against_simpler_rules(chapter), cost()]
    lines = [textwrap.fill(f"- {finding}", 100, subsequent_indent="  ") for finding in findings]
    return BLOCK.sub(lambda _: "\n".join(lines) + "\n", readme)


if __name__ == "__main__":
    README.write_text(with_findings(README.read_text("utf-8")), "utf-8", newline="\n")
