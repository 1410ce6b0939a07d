"""Run every example, and every Python block of the README and the manual."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [script for script in sorted((ROOT / "examples").glob("*.py")) if script.name != "desi_data.py"]


def extract_code_blocks(page):
    """Return the blocks fenced as `python`. A fragment that cannot run is fenced as `py`."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for block_number, block in enumerate(extract_code_blocks(page), 1):
        exec(compile(block, f"{page.name}, block {block_number}", "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    """Each Python file that a page names is the suffix of a path in the repository."""
    for path in re.findall(r"\b[\w/]+\.py(?=`|\])", page.read_text(encoding="utf-8")):
        assert any(
            file.match(path)
            for directory in ("mcbayes", "tests", "examples")
            for file in (ROOT / directory).rglob("*.py")
        ), path


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_example_saves_figure(script, tmp_path):
    runpy.run_path(str(script), run_name="__main__")
    assert list(tmp_path.glob("*.png"))


def test_demo_matches_published_result():
    posterior = runpy.run_path(str(ROOT / "examples" / "desi_lcdm.py"))["posterior"]
    for name, mean, sd, rounding_error in (("omega_m", 0.2975, 0.0086, 5e-5), ("h_rd", 101.54, 0.73, 5e-3)):
        mcse = sd / np.sqrt(posterior.diagnostics.ess)
        assert posterior[name].mean() == pytest.approx(mean, abs=4 * mcse + rounding_error)
        assert posterior[name].std() == pytest.approx(sd, abs=4 * mcse / np.sqrt(2) + rounding_error)
    assert np.corrcoef(posterior["omega_m"], posterior["h_rd"])[0, 1] == pytest.approx(-0.92, abs=0.015)
