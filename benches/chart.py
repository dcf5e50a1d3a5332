"""Draw the comparison with TRL as an SVG, from the saved output of quickstart.py and compare.py.

The quickstart comes first. Each pair of bars has a scale of its own.
"""

import argparse
import json
import sys
from html import escape
from pathlib import Path

from timing import Run, last_line

LEFT, LONGEST, ROW = 110, 420, 26
SIDES = [("trl", "TRL", "#9aa0a6"), ("engine", "the engine", "#1a66c2")]


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def pair(top: int, title: str, result: Run, time: str) -> list[str]:
    scale = LONGEST / max(result[side][time] for side, _, _ in SIDES)
    parts = [text(16, top, f"{title}: {result['ratio']:.1f} times as fast")]
    for row, (side, name, colour) in enumerate(SIDES):
        seconds, y = result[side][time], top + 10 + row * ROW
        parts.append(text(LEFT - 10, y + 15, name, 'text-anchor="end"'))
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{seconds * scale:.1f}" height="{ROW - 6}" fill="{colour}"/>')
        label = f"{seconds:.1f} s" if seconds < 100 else f"{seconds:,.0f} s"
        parts.append(text(LEFT + seconds * scale + 8, y + 15, label))
    return parts


def draw(outputs: list[Run]) -> str:
    """Of two results for one workload, the later is drawn."""
    models = {output["model"] for output in outputs}
    if len(models) != 1:
        raise ValueError(f"the results are of several models: {', '.join(sorted(models))}")
    if len({output.get("avx2", False) for output in outputs}) != 1:
        raise ValueError("only some of the results were held to AVX2")
    runs = [output["quickstart"] for output in outputs if "quickstart" in output]
    steps = {name: result for output in outputs for name, result in output.get("steps", {}).items()}
    pairs = [("The whole quickstart, with its evaluations", result, "seconds") for result in runs[-1:]]
    pairs += [(f"One step of {name}", result, "step_seconds") for name, result in steps.items()]
    if not pairs:
        raise ValueError("none of the results is a comparison with TRL")

    parts, top = [text(16, 26, f"GRPO on {Path(models.pop()).name}", 'font-weight="bold"')], 60
    for title, result, time in pairs:
        parts += pair(top, title, result, time)
        top += 2 * ROW + 36
    size = f'width="{LEFT + LONGEST + 80}" height="{top - 16}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#202124">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files whose last line is a script's JSON")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    try:
        options.out.write_text(draw([last_line(file.read_text()) for file in options.results]))
    except (json.JSONDecodeError, KeyError):
        sys.exit("cannot draw the chart: each file must end with the last line of quickstart.py or compare.py")
    except (OSError, ValueError) as error:
        sys.exit(f"cannot draw the chart: {error}")


if __name__ == "__main__":
    main()
