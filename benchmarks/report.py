"""Rows as a Markdown table, and as the README's chart."""

from pathlib import Path
from statistics import median, quantiles

from benchmarks.measures import Row

_COLUMNS = ("Belay", "Peer", "Strands")
HEADER = "| Measure | Belay | Peer | Plain Strands | Belay's lead |\n|---|---|---|---|---|"


def line(row: Row) -> str:
    cells = [_cell(row.samples[name], row.unit) if name in row.samples else "" for name in _COLUMNS]
    lead = f"{_number(_lead(row))}x" if row.samples.get("Peer") else ""
    return "| " + " | ".join([row.title, *cells, lead]) + " |"


def _cell(samples: list[float], unit: str) -> str:
    if not samples:
        return "terminated"
    text = f"{_number(median(samples))} {unit}".strip()
    if len(samples) > 1:
        low, _, high = map(_number, quantiles(samples, n=4, method="inclusive"))
        text += f" ({low} to {high})" if low != high else ""
    return text


def _lead(row: Row) -> float:
    ratio = median(row.samples["Peer"]) / median(row.samples["Belay"])
    return 1 / ratio if row.more_is_better else ratio


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def draw(rows: list[Row], file: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 10})
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, row in zip(figure.subplots(2, 2).flat, rows, strict=True):
        values = [median(row.samples[name]) for name in ("Peer", "Belay")]
        bars = axes.barh(["Temporal's plugin", "Belay"], values, color=["#9aa4b2", "#0b7285"])
        axes.bar_label(bars, [f"{_number(value)} {row.unit}" for value in values], padding=4)
        better = "more" if row.more_is_better else "less"
        axes.set_title(
            f"{row.headline} ({better} is better)", loc="left", fontsize=10, weight="bold"
        )
        axes.set(xticks=[], xlim=(0, max(values) * 1.35))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
