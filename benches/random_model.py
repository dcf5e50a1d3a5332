"""Write a model with random weights, for timing a shape whose published weights are not at hand."""

import argparse
from pathlib import Path

from gpu.shapes import SHAPES
from gpu.weights import write_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    write_model(SHAPES[options.shape], options.folder, "cpu")


if __name__ == "__main__":
    main()
