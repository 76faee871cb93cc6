"""Draws woodlot's speed over the fastest peer."""

from pathlib import Path

Ratios = dict[tuple[str, str], float]


def draw(fit: Ratios, predict: Ratios, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(label for label, _ in fit))
    chart = Figure(figsize=(9, 1.4 + 0.42 * len(labels)), layout="constrained")
    panels = chart.subplots(1, 2, sharey=True)
    for panel, title, speedups in zip(panels, ("Fit", "Predict"), (fit, predict), strict=True):
        for name, colour, shift in (("1 thread", "#0072b2", -0.2), ("2 threads", "#e69f00", 0.2)):
            thread_speedups = {
                label: value for (label, threads), value in speedups.items() if threads == name[0]
            }
            positions = [labels.index(label) + shift for label in thread_speedups]
            bars = panel.barh(
                positions, list(thread_speedups.values()), 0.38, color=colour, label=name
            )
            panel.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8)
        panel.axvline(1, color="#1f2933", linewidth=1, linestyle="--", label="the fastest peer")
        panel.set_title(title, loc="left", fontweight="bold")
        panel.set_xlabel("times as fast as the fastest peer")
        panel.margins(x=0.12, y=0.02)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].invert_yaxis()
    legend = panels[0].get_legend_handles_labels()
    chart.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "woodlot", "svg.fonttype": "none"}):
        chart.savefig(path, metadata={"Date": None})
