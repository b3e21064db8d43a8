"""The package as a user gets it: from the built wheel, outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import jax
import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parent.parent

SETTINGS_SURVIVE = """
import importlib, logging, os, pkgutil, sys, warnings

import jax, matplotlib, numpy, pandas, xarray

# What these set when they are imported is not ours to answer for.
import arviz_stats, h5py, matplotlib.figure, numpyro, optax, scipy.stats, sklearn.ensemble


def settings():
    root = logging.getLogger()
    return {
        "jax": dict(jax.config.values),
        "jax has started": jax._src.xla_bridge.backends_are_initialized(),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "matplotlib": (dict(dict.items(matplotlib.rcParams)), "matplotlib.pyplot" in sys.modules),
        "logging": (root.level, list(root.handlers)),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "pandas": pandas.describe_option(_print_desc=False),
        "xarray": dict(xarray.get_options()),
        "sklearn": sklearn.get_config(),
        "environment": dict(os.environ),
    }


before = settings()
import latentia

for module in pkgutil.walk_packages(latentia.__path__, "latentia."):
    importlib.import_module(module.name)
print([name for name, value in settings().items() if value != before[name]])
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_the_wheel_holds_only_latentia_and_its_demo_beats_the_rivals(tmp_path):
    # A copy, since the editable install lives in the checkout's build folder. The wheel is built from the sdist.
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"))
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    (sdist,), (wheel,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.whl")
    with tarfile.open(sdist) as archive:
        assert {"CHANGELOG.md", "LICENSE", "reference.md", "conftest.py"} <= {Path(x).name for x in archive.getnames()}

    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "latentia"}
    assert (site / "latentia/py.typed").exists()
    assert list(site.glob("*.dist-info/licenses/LICENSE"))

    # With the same cache and devices, it reuses what the README's examples compiled for the same sizes.
    settings = {"PYTHONPATH": str(site), "JAX_NUM_CPU_DEVICES": str(jax.device_count())}
    settings["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir or str(tmp_path / "compiled")
    outside = {"cwd": tmp_path, "env": os.environ | settings}
    assert str(site) in run(sys.executable, "-c", "import latentia; print(latentia.__file__)", **outside).stdout
    done = run(site / "bin/latentia", "demo", **outside)
    assert not done.stderr
    losses = [float(found) for found in re.findall(r"log loss (\S+)", done.stdout)]
    assert losses[0] < losses[1]
    assert losses[2] < losses[3]
    for name in ("signals", "dissimilarities"):
        assert imread(tmp_path / f"demo/{name}.png").std() > 0


def test_importing_changes_no_setting_and_prints_nothing(tmp_path):
    done = run(sys.executable, "-c", SETTINGS_SURVIVE, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def imports_of(folder):
    for path in (ROOT / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                origin = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
                yield from (f"{origin}.{alias.name}" if origin else alias.name for alias in node.names)


@pytest.mark.parametrize(("folder", "allowed"), [("models", {"models"}), ("inference", {"models", "inference"})])
def test_imports_run_one_way(folder, allowed):
    own = {name.split(".")[1] for name in imports_of(folder) if name.startswith(("latentia.", "."))}
    assert own == allowed
    assert "latentia" not in set(imports_of(folder))


def test_what_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    roots = {name.partition(".")[0] for folder in ("api", "inference", "models") for name in imports_of(folder)}
    providers = packages_distributions()
    used = {providers[root][0].replace("_", "-") for root in roots - sys.stdlib_module_names - {"latentia"}}
    assert used <= declared
