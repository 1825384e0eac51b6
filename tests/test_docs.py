"""The examples and every Python block of the manual run, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from programs import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page)))
    source = (
        "import runpy\nif __name__ == '__main__':\n    runpy.run_path('page.py', run_name='__main__')\n    print('ran')"
    )
    assert run(source, tmp_path, MPLBACKEND="Agg").endswith("ran")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("name", "pattern", "low", "high"),
    [
        ("digits", r"accuracy: ([\d.]+)%", 96, 100),
        ("surrogate_ode", r"([\d.]+) rad", 0, 0.02),
        ("quantile_regression", r"interval: ([\d.]+)%", 76, 84),
        pytest.param(
            "fashion_mnist",
            r"accuracy: ([\d.]+)%",
            88,
            100,
            marks=pytest.mark.skipif(not Path("/usr/share/datasets/fashion-mnist").exists(), reason="needs the data"),
        ),
    ],
)
def test_an_example_reaches_its_result(name, pattern, low, high, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert low <= float(re.search(pattern, capsys.readouterr().out)[1]) <= high
