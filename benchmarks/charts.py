"""Draws the charts of docs/benchmarks.md.

python benchmarks/charts.py speed        from the page's own first table
python benchmarks/charts.py bleu RUN...  from the validation curves of runs
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

DOCS = Path(__file__).resolve().parent.parent / "docs"


def plot_speed() -> None:
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    table = page[page.index("| Corpus | System |") :].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    corpora = list(dict.fromkeys(row[0] for row in rows))
    figure, panels = plt.subplots(1, len(corpora), figsize=(9, 2.6), sharey=True, sharex=True, layout="constrained")
    for corpus, panel in zip(corpora, panels, strict=True):
        speeds = {row[1]: int(row[2].replace(",", "")) for row in reversed(rows) if row[0] == corpus}
        colours = ["#1f6fb2" if name.startswith("Dragoman") else "#9aa3ab" for name in speeds]
        panel.bar_label(panel.barh(list(speeds), list(speeds.values()), color=colours), fmt="{:,.0f}", padding=3)
        panel.set(title=corpus, xlabel="Tokens a second")
        panel.margins(x=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)


def plot_bleu(runs: list[str]) -> None:
    figure, panel = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for run in runs:
        points = EventAccumulator(run).Reload().Scalars("SacreBLEU/valid")
        minutes = [(point.wall_time - points[0].wall_time) / 60 for point in points]
        panel.plot(minutes, [point.value for point in points], marker=".", label=", ".join(Path(run).parts[-2:]))
    panel.set(xlabel="Minutes of training and validation", ylabel="Validation BLEU, greedy", ylim=(20, None))
    panel.grid(alpha=0.3)
    panel.legend(loc="lower right")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "bleu.png", dpi=110)


if __name__ == "__main__":
    if sys.argv[1:] == ["speed"]:
        plot_speed()
    elif sys.argv[1:2] == ["bleu"]:
        plot_bleu(sys.argv[2:])
    else:
        sys.exit(__doc__)
