"""Generates src/fairset/v1 from the contract. Run it after every change to a .proto file."""

import subprocess
import sys
from pathlib import Path

PROTO = Path(__file__).parent
HEADER = "# ruff: noqa\n# fmt: off\n# mypy: ignore-errors\n"


def generate(out: Path) -> list[Path]:
    """Returns the files that it wrote under `out`."""
    outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
    line = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTO}", *outputs, *PROTO.rglob("*.proto")]
    subprocess.run(line, check=True)
    files = sorted(out.glob("fairset/v1/*_pb2*.py*"))
    for file in files:
        file.write_text(HEADER + file.read_text())
    return files


if __name__ == "__main__":
    generate(PROTO.parent / "src")
