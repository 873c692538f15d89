"""Rows as a Markdown table, and as the README's chart."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median, quantiles

from benchmarks.measures import Row

_TITLES = {"Read-only": "Belay, read-only", "Strands": "Plain Strands"}
_BARS = {
    "Peer": ("Temporal's plugin", "#9aa4b2"),
    "Belay": ("Belay", "#0b7285"),
    "Read-only": ("Belay, read-only", "#3bc9db"),
}
LEAD = "Belay's lead"
"""The column that compares Belay with the peer. Every other column is a contender's name."""
COLUMNS = ("Belay", "Read-only", "Peer", "Strands", LEAD)


def header(columns: Sequence[str]) -> str:
    titles = ["Measure", *(_TITLES.get(name, name) for name in columns)]
    return "| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|"


def line(row: Row, columns: Sequence[str] = COLUMNS) -> str:
    cells = {name: _cell(samples, row.unit) for name, samples in row.samples.items()}
    if LEAD in columns and row.samples.get("Peer"):
        cells[LEAD] = f"{_number(_lead(row, 'Belay'))}x"
        if "Read-only" in row.samples:
            cells[LEAD] += f", read-only {_number(_lead(row, 'Read-only'))}x"
    return "| " + " | ".join([row.title, *(cells.get(name, "") for name in columns)]) + " |"


def _cell(samples: list[float], unit: str) -> str:
    if not samples:
        return "terminated"
    text = f"{_number(median(samples))} {unit}".strip()
    if len(samples) > 1:
        low, _, high = map(_number, quantiles(samples, n=4, method="inclusive"))
        text += f" ({low} to {high})" if low != high else ""
    return text


def _lead(row: Row, name: str) -> float:
    ratio = median(row.samples["Peer"]) / median(row.samples[name])
    return 1 / ratio if row.more_is_better else ratio


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def draw(rows: list[Row], file: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 10})
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, row in zip(figure.subplots(2, 2).flat, rows, strict=True):
        names = [name for name in _BARS if name in row.samples]
        values = [median(row.samples[name]) for name in names]
        labels, colors = zip(*(_BARS[name] for name in names), strict=True)
        bars = axes.barh(labels, values, color=colors)
        axes.bar_label(bars, [f"{_number(value)} {row.unit}" for value in values], padding=4)
        better = "more" if row.more_is_better else "less"
        axes.set_title(
            f"{row.headline} ({better} is better)", loc="left", fontsize=10, weight="bold"
        )
        axes.set(xticks=[], xlim=(0, max(values) * 1.35))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
