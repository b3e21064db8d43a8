"""The notebooks run at a reduced size, and are stored with the clean output of a whole run."""

import os
import re
from pathlib import Path

import jax
import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
REDUCED = {
    "1_davy_tourneret": "SIZES, RUNS, SWEEPS, ECHO_FILE = (12, 10), 1, 20, None",
    "2_saint_pierre": "PER_CLASS, IMAGES, SHARES, SPLITS, SWEEPS = 20, 64, [25], 1, 10",
    "3_own_forward_model": "TESTED, NEW, ENGINE = 12, 12, lt.PlugIn(draws=12)",
    "4_comparing_variants": "PER_CLASS, NEW_PER_CLASS, FOLDS, CHOSEN = 4, 4, 2, ['base', 'wrong_looks']\n"
    "ENGINE = lt.PlugIn(draws=12)",
}
"""What follows each notebook's cell of parameters. Sizes within one are padded alike, so that they compile once."""


def pictures_in(cells):
    """How many there are. The text beside them must be free of warnings and of a machine's paths."""
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert not re.search(r"site-packages|/(home|tmp|Users)/", "".join(output.get("text", "") for output in outputs))
    return sum("image/png" in output.get("data", ()) for output in outputs)


def test_they_run_and_draw_as_many_pictures_as_they_store(tmp_path):
    # One kernel runs them all, with its names forgotten in between, so that it imports and traces once.
    cells, stored = [], 0
    for path in sorted(FOLDER.glob("*.ipynb")):
        code = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
        assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
        stored += pictures_in(code)
        (parameters,) = (cell for cell in code if "parameters" in cell.metadata.get("tags", ()))
        parameters.source += "\n" + REDUCED[path.stem]
        cells += map(nbformat.v4.new_code_cell, ["%reset -f", *(cell.source for cell in code)])

    settings = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "IPYTHONDIR": str(tmp_path)}
    if cache := jax.config.jax_compilation_cache_dir:
        settings["JAX_COMPILATION_CACHE_DIR"] = cache
    done = NotebookClient(nbformat.v4.new_notebook(cells=cells)).execute(cwd=tmp_path, env=os.environ | settings)
    assert pictures_in(done.cells) == stored > 0
