"""What the benchmarks that write their own figures into the docs have in common."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil


def inspect_machine(packages: Iterable[str]) -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "cpu": names[0] if names else platform.machine(),
        "avx512": any("avx512f" in line for line in lines),
        "cores": len(os.sched_getaffinity(0)),
        "memory": psutil.virtual_memory().total,
        "python": platform.python_version(),
        "versions": {
            name: installed.get(name.replace("-", "_"), installed.get(name))
            for name in ("numba", *packages)
        },
    }


def describe_machine(machine: dict[str, Any]) -> str:
    versions = ", ".join(
        f"{name} {version}" for name, version in machine["versions"].items() if version
    )
    return (
        f"Measured on {machine['cores']} cores of an {machine['cpu']}"
        f"{' with AVX-512' * machine['avx512']} and {machine['memory'] / 2**30:.0f} GB of memory. "
        f"Python {machine['python']}, {versions}."
    )


def format_table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_section(page: Path, name: str, content: str) -> None:
    """Between two marks, which are added if the page lacks them."""
    start, end = f"<!-- {name}: start -->", f"<!-- {name}: end -->"
    text = page.read_text() if page.exists() else "# Performance\n"
    if start not in text:
        text += f"\n{start}\n{end}\n"
    marked = f"{start}\n{content}\n{end}"
    page.write_text(re.sub(f"{start}.*{end}", lambda _: marked, text, flags=re.DOTALL))
