"""Draws docs/performance.svg from the table against cuDF in docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

PAGE = Path(__file__).parent.parent / "docs/performance.md"
SERIES = {
    "cuDF": ("#999999", {"From a file": 4, "From pinned memory": 7}),
    "gpudecode": ("#1f77b4", {"From a file": 3, "From pinned memory": 6}),
}
LINK_COLUMN = 2


def main() -> None:
    section = PAGE.read_text().split("## Parquet against cuDF")[1].split("\n## ")[0]
    table = next(part for part in section.split("\n\n") if part.startswith("|"))
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:-1]]
    places = np.arange(len(rows))

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
    figure, panels = plt.subplots(1, 2, sharex=True, sharey=True, figsize=(10, 6), layout="tight")
    for panel, title in zip(panels, ["From a file", "From pinned memory"], strict=True):
        for shift, (name, (color, columns)) in zip([-0.2, 0.2], SERIES.items(), strict=True):
            times = [float(row[columns[title]]) for row in rows]
            panel.barh(places + shift, times, 0.4, color=color, label=name)
        link = [float(row[LINK_COLUMN]) for row in rows]
        panel.vlines(link, places - 0.4, places + 0.4, "black", label="The link's floor")
        panel.set(title=title, xlabel="Milliseconds")
    panels[0].set_yticks(places, [row[0] for row in rows])
    panels[0].invert_yaxis()
    panels[1].legend(loc="lower right")
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
