import re
import shlex
from pathlib import Path

import pytest
from processes import Python

import tfp_setflow as sf

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SLOW_PAGES = {
    "README.md",
    "api.md",
    "regression.md",
    "rules.md",
    "serving.md",
    "sets.md",
    "tables.md",
    "tfp.md",
}


def program(page):
    """Its Python blocks and `setflow` lines, in order. Fits are cut short."""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            yield block
        for name, *words in map(shlex.split, re.findall(r"(?m)^setflow (.*)", block if language == "bash" else "")):
            words += ["--max_steps=3", *["--folds=2"] * (not re.search("--target|--folds", " ".join(words)))] * (
                name == "fit"
            )
            yield f"from tfp_setflow.cli.setflow import main; main({[name, *words]})"


CODE = {name: list(program(path)) for name, path in PAGES.items()}


@pytest.mark.parametrize(
    "page", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_PAGES)) for name in PAGES if CODE[name]]
)
def test_the_code_of_a_page_runs(page, tmp_path):
    result = Python("-c", "\n".join(CODE[page]), cwd=tmp_path).wait()
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.]+)[)#]", PAGES[page].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_every_public_name_is_in_the_reference_with_a_docstring():
    listed = re.findall(r"::: tfp_setflow\.(\w+)\n", "".join(map(Path.read_text, ROOT.glob("docs/reference/*.md"))))
    assert sorted(listed) == sorted(sf.__all__)
    parts = (sf, sf.bijectors, sf.metrics, sf.plots, sf.queries)
    assert [name for part in parts for name in part.__all__ if not getattr(part, name).__doc__] == []
