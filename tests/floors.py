"""Prints pip constraints that pin each dependency to its floor in pyproject.toml."""

import re
import tomllib
from pathlib import Path


def pins(project):
    extras = project["optional-dependencies"]
    for requirement in project["dependencies"] + extras["postgres"] + extras["redis"]:
        found = re.match(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\w.]+)", requirement)
        if found is None:
            raise ValueError(f"{requirement!r} has no floor. Write it as name>=version.")
        yield f"{found[1]}=={found[2]}"


if __name__ == "__main__":
    text = (Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8")
    print(*pins(tomllib.loads(text)["project"]), sep="\n")
