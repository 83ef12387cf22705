"""Usage: write_sync.py ASYNC_FOLDER SYNC_FOLDER

Writes the blocking twin of each asynchronous module, so that the logic is written once.
"""

import re
import sys
from pathlib import Path

RULES = [
    (r"\b(async|await) ", ""),
    (r"\b(Stop)?Async(?=[A-Z])", r"\1"),
    (r"(?<![a-z])async_(?=[a-z])", ""),
    (r"\b__a(enter|exit|iter|next)__\b", r"__\1__"),
    (r"\ba(close|closing|read|next|iter_bytes)\b", r"\1"),
    (r"\basynccontextmanager\b", "contextmanager"),
]


def blocking(source: str) -> str:
    for pattern, replacement in RULES:
        source = re.sub(pattern, replacement, source)
    return source


def main(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for module in source.glob("*.py"):
        header = f"# Generated from {source.name}/{module.name} by `make sdk-generate`. Do not edit.\n"
        (target / module.name).write_text(header + blocking(module.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
