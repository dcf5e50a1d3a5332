"""Writes tests/fixtures/data: rows as JSONL, the same rows as pyarrow, pandas and datasets write Parquet, and small
Parquet files that expand without measure."""

import json
import random
import tempfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

Row = dict[str, Any]

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "data"
ROWS: list[Row] = [
    {
        "prompt": [{"role": "user", "content": "één"}],
        "answer": {"id": 9007199254740993, "grid": [[1.5], [], None], "text": "007", "ok": True},
        "level": 1,
    },
    {"prompt": [{"role": "system", "content": "s"}, {"role": "user", "content": "two"}], "answer": None, "level": 2},
]
# No column has one Arrow type, so datasets stores JSON: at the top, in a struct and in a list.
MIXED: list[Row] = [
    {
        "prompt": [{"role": "user", "content": "a", "name": "Ann"}],
        "answer": "Paris",
        "extra": {"gold": [1, "b"], "steps": [{"x": 1, "y": None}]},
    },
    {"prompt": [{"role": "user", "content": "b"}], "answer": 18, "extra": {"gold": True, "steps": [{"z": "é"}, {}]}},
]
UUID_TEXT = "12345678-9abc-def0-1234-56789abcdef0"
# A value, its Arrow type, and what it is in JSON.
TYPES: dict[str, tuple[Any, Any, Any]] = {
    "float32": ([0.1, 1e-7, 16777216.0], pa.list_(pa.float32()), [0.1, 1e-7, 16777216.0]),
    "float16": ([np.float16(x) for x in (0.1, -3.14, 6e-8, 2049)], pa.list_(pa.float16()), [0.1, -3.14, 6e-8, 2048.0]),
    "not_finite": ([np.nan, np.inf, -np.inf], pa.list_(pa.float64()), [np.nan, np.inf, -np.inf]),
    "int8": (-128, pa.int8(), -128),
    "uint32": (2**32 - 1, pa.uint32(), 2**32 - 1),
    "uint64": (2**64 - 1, pa.uint64(), 2**64 - 1),
    "date32": (date(1969, 7, 20), pa.date32(), "1969-07-20"),
    "date64": (date(2024, 2, 29), pa.date64(), "2024-02-29"),
    "time32": (time(1, 2, 3), pa.time32("s"), "01:02:03"),
    "time64": (time(23, 2, 3, 500), pa.time64("us"), "23:02:03.000500"),
    "time_ns": (1, pa.time64("ns"), "00:00:00.000000001"),
    "timestamp": (datetime(1969, 12, 31, 23, 59, 59, 250000), pa.timestamp("ms"), "1969-12-31T23:59:59.250000"),
    "timestamp_ns": (datetime(2024, 1, 2, 3, 4, 5), pa.timestamp("ns"), "2024-01-02T03:04:05"),
    "zoned": (datetime(2024, 1, 2, tzinfo=UTC), pa.timestamp("us", "Europe/Oslo"), "2024-01-02T00:00:00+00:00"),
    "fraction": (Decimal("-0.05"), pa.decimal128(2, 2), "-0.05"),
    "whole": (Decimal(100), pa.decimal128(5, 0), "100"),
    "wide": (10**50 + 1, pa.decimal256(60, 0), 10**50 + 1),
    "map": ([("a", 1), ("b", None)], pa.map_(pa.string(), pa.int32()), {"a": 1, "b": None}),
    "number_keys": ([(1, [])], pa.map_(pa.int64(), pa.list_(pa.bool_())), {"1": []}),
    "large": (["é", None], pa.large_list(pa.large_string()), ["é", None]),
    "fixed": ([1, 2], pa.list_(pa.int16(), 2), [1, 2]),
    "category": ("hard", pa.dictionary(pa.int8(), pa.string()), "hard"),
    "binary": (b"\x00\xff", pa.binary(), "AP8="),
    "uuid": (UUID(UUID_TEXT).bytes, pa.uuid(), UUID_TEXT),
    "json": ('{"n": 123456789012345678901234567890}', pa.json_(), {"n": 123456789012345678901234567890}),
    "schema": ({"default": None}, pa.struct([("default", pa.null())]), {"default": None}),
}


def write_jsonl(name: str, rows: list[Row]) -> None:
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_parquet(name: str, table: pa.Table, **options: Any) -> None:
    pq.write_table(table, FOLDER / f"{name}.parquet", **options)


def write_types() -> None:
    write_jsonl("types", [{"prompt": "a"} | {name: written for name, (_, _, written) in TYPES.items()}])
    columns = {name: pa.array([value], kind) for name, (value, kind, _) in TYPES.items()}
    write_parquet("types", pa.table({"prompt": ["a"]} | columns), store_schema=False)
    older = {"use_deprecated_int96_timestamps": True, "store_decimal_as_integer": True}
    write_parquet(
        "types-spark", pa.table({"prompt": ["a"]} | columns).drop_columns("zoned"), store_schema=False, **older
    )


def write_mixed() -> None:
    write_jsonl("mixed", MIXED)
    with tempfile.TemporaryDirectory() as cache:
        datasets.Dataset.from_json(str(FOLDER / "mixed.jsonl"), cache_dir=cache).to_parquet(FOLDER / "mixed.parquet")


def sparse_row(draw: random.Random, number: int) -> Row:
    def some(**fields: Any) -> Row:
        return {name: value for name, value in fields.items() if draw.random() < 0.6}

    def items(make: Any) -> list[Any]:
        return [None if draw.random() < 0.1 else make() for _ in range(draw.randrange(4))]

    call = {"function": {"name": "f", "arguments": some(town="Wick", days=draw.randrange(9))}}
    turn = {"role": "assistant", "content": "b"} | some(tool_calls=[call])
    chat = [{"role": "user", "content": "a"} | some(name="Ann"), turn, {"role": "user", "content": str(number)}]
    cases = items(lambda: some(ok=draw.random() < 0.5, grid=items(lambda: items(lambda: draw.randrange(-9, 9)))))
    return {"prompt": chat} | some(answer=some(text="ab" * draw.randrange(3), share=draw.random()), cases=cases)


def write_layouts() -> None:
    draw = random.Random(0)
    rows = [sparse_row(draw, number) for number in range(24)]
    write_jsonl("sparse", rows)
    table = pa.Table.from_struct_array(pa.array(rows))
    write_parquet("sparse-groups", table, row_group_size=16, use_compliant_nested_type=False, write_statistics=False)
    leaves = pq.ParquetFile(FOLDER / "sparse-groups.parquet").schema
    by_type = {"INT64": "DELTA_BINARY_PACKED", "BYTE_ARRAY": "DELTA_BYTE_ARRAY", "DOUBLE": "BYTE_STREAM_SPLIT"}
    write_parquet(
        "sparse-delta",
        table,
        compression="zstd",
        data_page_version="2.0",
        data_page_size=1,
        write_batch_size=8,
        use_dictionary=False,
        use_compliant_nested_type=False,
        write_statistics=False,
        column_encoding={leaf.path: by_type.get(leaf.physical_type, "RLE") for leaf in leaves},
    )
    pd.DataFrame(rows, index=[number**2 for number in range(len(rows))]).to_parquet(FOLDER / "sparse-pandas.parquet")


def repeated(value: str, count: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), [value])


def one_list(items: pa.Array) -> pa.Table:
    return pa.table({"prompt": ["a"], "items": pa.ListArray.from_arrays([0, len(items)], items)})


def write_expanding() -> None:
    def write(name: str, table: pa.Table, **options: Any) -> None:
        small = {"compression": "zstd", "write_statistics": False, "store_schema": False}
        write_parquet(name, table, row_group_size=len(table), max_rows_per_page=len(table), **small, **options)

    mebibyte = "a" * 2**20
    write("huge-list", one_list(pa.nulls(100_000_000, pa.bool_())))
    write("long-list", one_list(pa.array(np.zeros(10_000_000, np.int8))))
    write("huge-cell", pa.table({"prompt": [mebibyte * 600]}), use_dictionary=False)
    write("repeated-cell", pa.table({"prompt": repeated(mebibyte, 5000)}), dictionary_pagesize_limit=2**22)
    write("repeated-item", one_list(repeated(mebibyte, 5000)), dictionary_pagesize_limit=2**22)
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    write("repeated-prefix", one_list(pa.array([mebibyte] * 600)), **delta)
    write("many-rows", pa.table({"prompt": repeated("a", 20_000_000)}))
    # An ordinary file, whose rows take 300 MiB: over a thousand times its size.
    prompts = [str(number) for number in np.random.default_rng(0).integers(0, 256, 30_000)]
    write("system-prompt", pa.table({"prompt": prompts, "system": repeated("Be brief. " * 1024, len(prompts))}))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    write_jsonl("rows", ROWS)
    for codec in ["snappy", "zstd", "gzip", "brotli"]:
        write_parquet(codec, pa.Table.from_pylist(ROWS), compression=codec, row_group_size=1)
    write_types()
    write_mixed()
    write_layouts()
    write_expanding()


if __name__ == "__main__":
    main()
