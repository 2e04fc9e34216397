"""Runs every benchmark, one after another, and ranks the speed figures by how far they are from their targets."""

import json
import subprocess
import sys
from pathlib import Path

from measure import options

SCRIPTS = (
    "start",
    "formats",
    "loading",
    "dedup",
    "search",
    "clean",
    "clean_scale",
    "model_share",
    "validate",
    "synth",
    "serve",
    "review",
    "cluster",
    "gpu",
)


def figures(script: str, arguments) -> list[dict]:
    out = ["--out", arguments.out / script]
    usual = ["--data", arguments.data, *(["--tools", arguments.tools] if arguments.tools else []), *out]
    own = {"search": [arguments.out / "dedup/cifair/index"], "synth": out, "gpu": []}
    (arguments.out / script).mkdir(parents=True, exist_ok=True)
    line = [sys.executable, Path(__file__).with_name(f"{script}.py"), *own.get(script, usual)]
    result = subprocess.run(line, stdout=subprocess.PIPE, text=True)
    print(result.stdout, end="", flush=True)
    rows = [json.loads(text) for text in result.stdout.splitlines() if text.startswith('{"benchmark"')]
    return [row | {"script": script} for row in rows + [{"benchmark": "failed"}] * bool(result.returncode)]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=SCRIPTS)
    arguments = parser.parse_args()
    rows = [row for script in arguments.only for row in figures(script, arguments)]
    (arguments.out / "figures.json").write_text(json.dumps(rows, indent=1))
    print("\nShare of the target, worst first")
    for row in sorted(
        (row for row in rows if "target" in row and "speedup" in row), key=lambda r: r["speedup"] / r["target"]
    ):
        print(f"{row['speedup'] / row['target']:8.0%}  {row['script']}: {row['benchmark']} ({row['speedup']}×)")
    if failed := [row["script"] for row in rows if row["benchmark"] == "failed"]:
        raise SystemExit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
