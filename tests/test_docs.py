"""The examples in the README, the docs and the notebooks run as they are written."""

import json
import re
from pathlib import Path

import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from latentia.cli import app

ROOT = Path(__file__).parent.parent


def code_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def test_examples_run(capsys):
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]:
        namespace = {}
        for code in code_of(path):
            exec(compile(code, path.name, "exec"), namespace)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("swh", "error_scale", "midpoint"))


def test_the_demo_beats_its_rivals_and_draws(tmp_path):
    result = CliRunner().invoke(app, ["demo", "--output", str(tmp_path)], catch_exceptions=False)
    losses = [float(found) for found in re.findall(r"log loss (\S+)", result.stdout)]
    assert losses[0] < losses[1]
    assert losses[2] < losses[3]
    for name in ("signals", "dissimilarities"):
        assert imread(tmp_path / f"{name}.png").std() > 0


@pytest.mark.parametrize(("folder", "allowed"), [("models", {"models"}), ("inference", {"models", "inference"})])
def test_imports_run_one_way(folder, allowed):
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / folder).glob("*.py"))
    assert set(re.findall(r"^\s*(?:from|import) latentia\.?(\w*)", source, re.MULTILINE)) == allowed
