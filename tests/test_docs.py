"""The README and the docs: their examples run, their links lead somewhere, and the reference is whole and true."""

import inspect
import re
from pathlib import Path

from saved_models import SAVED

import latentia as lt
from latentia.checks import Check
from latentia.metadata import Metadata
from latentia.report import Summary

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(path):
    return path.read_text(encoding="utf-8")


def test_examples_run(capsys):
    for path in PAGES:
        namespace = {"__name__": "__main__"}
        for code in re.findall(r"```python\n(.*?)```", text_of(path), re.DOTALL):
            exec(compile(code, path.name, "exec"), namespace)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("swh", "predicted", "midpoint"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for path in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]:
        for file, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", text_of(path)):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert not broken


def shown(name, value):
    """As the reference writes it: with its arguments and their defaults, if it can be called."""
    if not callable(value) or value is lt.NoveltyWarning or name.endswith("_"):
        return name
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values() if p.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def members(kind):
    """The fields, methods and properties that latentia defines."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("latentia")]
    names = {*getattr(kind, "__dataclass_fields__", ()), *(name for base in own for name in vars(base))}
    unlisted = re.compile(r"_|build|set_\w+_request|fit_transform")  # for the library, or scikit-learn's own
    return {shown(name, getattr(kind, name, None)) for name in names if not unlisted.match(name)}


def public_entries():
    for name in lt.__all__:
        if inspect.ismodule(value := getattr(lt, name)):
            own = [x for x in vars(value).values() if inspect.isfunction(x) and x.__module__ == value.__name__]
            yield from (f"{name}.{shown(x.__name__, x)}" for x in own if not x.__name__.startswith("_"))
        else:
            yield shown(name, value)
    for prefix, kind in {"Signals": lt.Signals, "summary": Summary, "check": Check, "metadata": Metadata}.items():
        yield from (f"{prefix}.{member}" for member in members(kind))

    offers = {}
    for model in (lt.load(SAVED / "format1" / name) for name in ("echoes.nc", "distances.nc")):
        fitted = {name for name in vars(model) if re.fullmatch(r"[a-z]\w+(?<!_in)_", name)}
        offers[type(model).__name__] = members(type(model)) | fitted
    common = set.intersection(*offers.values())
    for prefix, own in offers.items():
        yield from (f"{'model' if member in common else prefix}.{member}" for member in own)


def test_the_reference_has_a_true_row_for_each_public_name_and_no_other():
    rows = re.findall(r"^\| `(.*?)` \|", text_of(ROOT / "docs/reference.md"), re.MULTILINE)
    assert set(rows) == set(public_entries())
