"""Write tests/fixtures/expected/trl-keys.json: the fields of TRL's GRPOConfig."""

import dataclasses
import json
from pathlib import Path

from trl import GRPOConfig

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def main() -> None:
    keys = sorted(field.name for field in dataclasses.fields(GRPOConfig) if field.init)
    (FIXTURES / "expected/trl-keys.json").write_text(json.dumps(keys) + "\n")


if __name__ == "__main__":
    main()
