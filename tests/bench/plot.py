"""Draws the benchmarks' results against their targets. Usage: plot.py RESULTS.csv >PLOT.svg"""

import csv
import math
import re
import sys
from html import escape

WIDTH, LEFT, RIGHT, TOP, STEP = 760, 330, 620, 44, 18
TICKS = (0.25, 0.5, 1, 2, 4)
MET, MISSED, INK, RULE = "#1f6fb2", "#d1495b", "#222222", "#dddddd"


def margin(line):
    """How many times better than its target a result is."""
    result, at_least = float(line["result"]), float(line["at_least"])
    return result / at_least if at_least else float(line["at_most"]) / max(result, 1e-9)


def grouped(lines):
    """The lines that have a target, by label. A kernel's variants share one."""
    groups = {}
    for line in lines:
        if float(line["at_least"]) or float(line["at_most"]):
            kernel = re.match(r"cast|linear-\d+", line["row"])
            label = f"{kernel[0]}-*: speed" if kernel else f"{line['row']}: {line['measure']}"
            groups.setdefault(label + (f" vs {line['peer']}" if line["peer"] else ""), []).append(
                line
            )
    return groups


def x_of(value):
    share = math.log(value / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + (RIGHT - LEFT) * min(max(share, 0), 1), 1)


def text(x, y, words, anchor="start", color=INK):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{color}">{escape(words)}</text>'


def colour(line):
    return MET if margin(line) >= 1 else MISSED


def draw_group(y, label, lines):
    yield text(LEFT - 12, y + 4, label, "end")
    yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="{RULE}"/>'
    for line in lines:
        yield f'<circle cx="{x_of(margin(line))}" cy="{y}" r="4" fill="{colour(line)}"/>'
    worst = min(lines, key=margin)
    bound = f"≥ {worst['at_least']}" if float(worst["at_least"]) else f"≤ {worst['at_most']}"
    yield text(RIGHT + 60, y + 4, f"{float(worst['result']):.2f}", "end", colour(worst))
    yield text(RIGHT + 76, y + 4, bound)


def draw(groups):
    bottom = TOP + STEP * len(groups)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 20}" '
        'font-family="sans-serif" font-size="11">'
    )
    yield f'<rect width="{WIDTH}" height="{bottom + 20}" fill="white"/>'
    yield text(x_of(1), 20, "Margin over the target: right of the line meets it", "middle")
    yield text(RIGHT + 60, 20, "worst", "end")
    yield text(RIGHT + 76, 20, "target")
    for tick in TICKS:
        stroke = INK if tick == 1 else RULE
        yield f'<path d="M{x_of(tick)} {TOP - 12}V{bottom - 6}" stroke="{stroke}"/>'
        yield text(x_of(tick), bottom + 10, f"{tick}×", "middle")
    for index, (label, lines) in enumerate(groups.items()):
        yield from draw_group(TOP + STEP * index, label, lines)
    yield "</svg>"


if __name__ == "__main__":
    with open(sys.argv[1], newline="") as results:
        sys.stdout.buffer.write("\n".join(draw(grouped(csv.DictReader(results)))).encode() + b"\n")
