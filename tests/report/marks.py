"""Reads a chart back as a person would: by its own ticks and labels."""

import datetime as dt
import re
from xml.etree import ElementTree

import numpy as np

from tests.pipelines import build_plan, run_in_process
from woodlot.flows.execution.stage_loop import run_from_store
from woodlot.flows.result import Observer


def report_of(stages):
    """The run's result, with no Prefect."""
    run_in_process(stages)
    return run_from_store(build_plan(stages), {}, Observer(), "")


def find_figure(page, caption):
    """The chart whose caption begins so."""
    match = re.search(rf"<figcaption>{re.escape(caption)}.*?(<svg.*?</svg>)", page, re.DOTALL)
    return match[1]


def parse_number(label):
    if re.fullmatch(r"\d\d-\d\d", label):
        return dt.date.fromisoformat(f"2026-{label}").toordinal()
    scale = {"k": 1e3, "M": 1e6, "G": 1e9}.get(label[-1])
    return float(label[:-1]) * scale if scale else float(label)


class Chart:
    """Marks in the units of the axes. `slack` is what half a pixel is worth on each."""

    def __init__(self, svg, across=parse_number):
        self.root = ElementTree.fromstring(str(svg))
        ticks = {"V": [], "H": []}
        for line, label in zip(self.root, self.root[1:], strict=False):
            if line.get("class") == "grid" and label.text:
                x, y, way = re.match(r"M(\S+) ([\d.]+)([VH])", line.get("d")).groups()
                value = across(label.text) if way == "V" else parse_number(label.text)
                ticks[way].append((float(x if way == "V" else y), value))
        self._scales = [np.polyfit(*np.transpose(ticks[way]), 1) for way in "VH"]
        self.slack = np.array([abs(scale[0]) / 2 for scale in self._scales])

    def _read(self, pixels):
        pixels = np.array(pixels, float).reshape(-1, 2)
        return np.column_stack(
            [np.polyval(*coordinates) for coordinates in zip(self._scales, pixels.T, strict=True)]
        )

    def _read_outlines(self, elements):
        return [self._read(re.split("[ ,]", element.get("points"))) for element in elements]

    @property
    def dots(self):
        return self._read(
            [(circle.get("cx"), circle.get("cy")) for circle in self.root.iter("circle")]
        )

    def read_lines(self, dashed=False):
        polylines = self.root.iter("polyline")
        return self._read_outlines(
            polyline for polyline in polylines if ("stroke-dasharray" in polyline.attrib) == dashed
        )

    @property
    def areas(self):
        return self._read_outlines(self.root.iter("polygon"))

    def has_points(self, marks, points):
        points = np.array(points, float)
        return marks.shape == points.shape and (np.abs(marks - points) <= self.slack).all()


def parse_bars(svg):
    """Each horizontal bar's left end, length and printed value, by its name."""
    root = ElementTree.fromstring(str(svg))
    rows = zip(root.iter("title"), root.findall("rect"), root.findall("text"), strict=True)
    return {
        name.text: (float(bar.get("x")), float(bar.get("width")), float(value.text))
        for name, bar, value in rows
    }


def parse_sparkline(svg):
    """Each bar's height, where the tallest has 1, and its tooltip. From left to right."""
    drawn = list(ElementTree.fromstring(str(svg)).iter("rect"))
    step = float(drawn[0].get("width")) / 0.86
    slots = [(0.0, "")] * round(112 / step)
    for bar in drawn:
        slots[round(float(bar.get("x")) / step)] = float(bar.get("height")) / 20, bar[0].text
    return tuple(map(list, zip(*slots, strict=True)))
