"""Writes the step-through page, and the trace beside it."""

import hashlib
import json
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from holdback.errors import UsageError
from holdback.report.document import FORMAT, Document

# In the order in which they run, as one script.
_SCRIPTS = ("page_steps.js", "page_chart.js", "page_tables.js", "page.js")


def _read(name: str) -> str:
    return (files("holdback.report") / name).read_text(encoding="utf-8")


def render(document: Document) -> str:
    script = "\n".join(['"use strict";', *map(_read, _SCRIPTS)])
    # With no "<" left in it, nothing in the trace can end its script element.
    trace = json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")
    return Template(_read("page.html")).substitute(css=_read("page.css"), js=script, trace=trace)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def save(document: Document, folder: Path) -> Path:
    """The page's path. Its name comes from the steps, so a rerun replaces it."""
    make_folder(folder)
    identity = f"{document['machine']} {document['passed']} {document['example']}"
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:8]
    name = re.sub(r"\W", "", document["machine"].rpartition(".")[2])[:50]
    path = folder / f"{name}-{digest}.html"
    path.with_suffix(".json").write_text(json.dumps(document), encoding="utf-8")
    path.write_text(render(document), encoding="utf-8")
    return path


def load(path: Path) -> Document:
    try:
        document: Document = json.loads(path.read_bytes())
        version = document["format"]
        if version == FORMAT and document.keys() >= Document.__required_keys__:
            return document
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError):
        version = FORMAT
    if version != FORMAT:
        raise UsageError(
            f"{path} has format {version!r}, from a later holdback. Upgrade to read it."
        )
    raise UsageError(f"{path} is not a trace. Name the .json file that lies beside a page.")
