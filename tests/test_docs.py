"""The manual's code runs, and its links lead somewhere."""

import re

from tests.helpers import ROOT, pytest_in

USES_THE_ADAPTER = """
from holdback import call, hold, lose_reply, release, search
from tests.helpers import machine, results


def increment(client):
    before = int(client.get("n") or 0)
    client.set("n", before + 1)
    assert int(client.get("n")) > before


def test_it():
    M = machine(boot=lambda node: redis.Redis("127.0.0.1", port=1), increment=increment)
    (error,) = results(M, [lose_reply("n1: SET n"), call("increment")])
    assert isinstance(error, redis.TimeoutError)
    assert '"Redis"' in search(M, seed=0).failure.save_page().read_text()
"""


def test_the_adapter_in_the_manual_works(tmp_path):
    source = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/adapters.md").read_text())[1]
    assert re.findall(r"from (holdback\S*)", source) == ["holdback.adapter"]
    (tmp_path / "test_it.py").write_text(source + USES_THE_ADAPTER)
    done = pytest_in(tmp_path, PYTHONPATH=str(ROOT))
    assert done.returncode == 0, done.stdout


def test_every_link_has_its_target():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower().replace("'", ""))
                anchors = [re.sub(r"\W+", "-", each).strip("-") for each in headings]
                assert anchor in anchors, (page, anchor)
