"""Writes the splits that `datasets` finds in data sets with no `configs` to tests/fixtures/expected/splits.json."""

import json
import tempfile
from pathlib import Path

from datasets import load_dataset_builder

OUT = Path(__file__).resolve().parents[1] / "fixtures" / "expected" / "splits.json"
LAYOUTS = [
    ["training.jsonl", "testing.jsonl"],
    ["data.jsonl", "val.jsonl"],
    ["train.jsonl", "train_hard.jsonl", "dev.jsonl", "evaluation.jsonl"],
    ["data/train-00000-of-00001.parquet", "data/train_hard-00000-of-00001.parquet", "test.parquet"],
    [
        "data/train-00000-of-00002-ab12.parquet",
        "data/train-00001-of-00002-cd34.parquet",
        "data/val-00000-of-00001.parquet",
    ],
    ["other/train-00000-of-00001.parquet", "other/train_hard-00000-of-00001.parquet"],
    ["data/train-0-of-1.parquet", "data/extra-0-of-1.parquet"],
    ["train/a.csv", "train/test.csv", "my_test 2/b.csv", "valid.csv"],
    ["en/train.jsonl", "fr/train.jsonl", "en/test.jsonl"],
    ["training/a.jsonl", "train/deep/b.jsonl", "x/eval/c.jsonl"],
    ["contest.jsonl", "pretrain.jsonl", "Train.jsonl", "a/rows.jsonl", "b/rows.jsonl"],
    ["gsm8k2train1.json", "my test.json", "train+more.json", "config.json"],
    ["train_test.jsonl", "valid.jsonl"],
    ["train.jsonl.gz", "test.jsonl.gz"],
    ["train.jsonl", "train.parquet", "test.parquet"],
    ["train-1.csv", "train-2.csv", "train.parquet"],
    ["train-1.json", "train-2.jsonl"],
    ["rows.csv", "metadata.jsonl"],
    ["rows.jsonl", "__old__/test.jsonl", ".hidden/test.jsonl"],
]


def splits_of(files: list[str]) -> dict[str, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve() / "set"
        for file in files:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text("{}")
        found = load_dataset_builder(str(root), cache_dir=f"{folder}/cache").config.data_files
        return {str(split): sorted({str(Path(path).relative_to(root)) for path in found[split]}) for split in found}


def main() -> None:
    cases = [json.dumps({"files": files, "splits": splits_of(files)}) for files in LAYOUTS]
    OUT.write_text("[\n" + ",\n".join(cases) + "\n]\n")


if __name__ == "__main__":
    main()
