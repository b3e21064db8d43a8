"""The demo: both classifiers on simulated data, each beside a usual rival, with a picture of each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from latentia import Brown, DissimilarityClassifier, SignalClassifier, simulate
from latentia.models.parts import Array


def _score(name: str, probabilities: Array, labels: Array) -> str:
    wrong = np.unique(labels)[probabilities.argmax(1)] != labels
    clipped = np.maximum(probabilities, 1e-3)
    loss = log_loss(labels, clipped / clipped.sum(1, keepdims=True))
    return f"  {name:<38} error {wrong.mean():6.1%}   log loss {loss:.3f}"


def _scatter(axes: Axes, points: Array, labels: Array, predicted: Array) -> None:
    (x, y), wrong = points.T, predicted != labels
    for label in np.unique(labels):
        axes.scatter(x[labels == label], y[labels == label], s=12, alpha=0.7, label=label)
    axes.scatter(x[wrong], y[wrong], s=45, facecolors="none", edgecolors="black", label="misclassified")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def signals(path: Path) -> Iterator[str]:
    (train, known), (test, labels) = simulate.echoes(15, seed=1), simulate.echoes(200, seed=2)
    yield f"Radar echoes: {len(train)} labelled, {len(test)} new"
    model = SignalClassifier(Brown("jason")).fit(train, known)
    probabilities, parameters = model.predict_proba(test), model.transform(test)
    yield _score("latentia", probabilities, labels)
    forest = RandomForestClassifier(200, random_state=0).fit(model.transform(train), known)
    yield _score("random forest on the fitted parameters", forest.predict_proba(parameters), labels)

    figure = Figure((11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    for k, label in enumerate(model.classes_):
        left.plot(train[known == label][:3].T, color=f"C{k}", linewidth=0.8)
    left.set(title="What is seen: speckled echoes", xlabel="gate", ylabel="power")
    _scatter(right, parameters[["swh", "amplitude"]].to_numpy(), labels, model.classes_[probabilities.argmax(1)])
    right.set(title="What is inferred for new echoes", xlabel="wave height (m)", ylabel="amplitude")
    figure.savefig(path, dpi=120)
    yield f"  picture: {path}"


def dissimilarities(path: Path) -> Iterator[str]:
    matrix, labels = simulate.distances(100)
    old, new = train_test_split(np.arange(len(labels)), train_size=0.3, stratify=labels, random_state=0)
    old = np.sort(old)
    train, test = matrix[np.ix_(old, old)], matrix[np.ix_(new, old)]
    yield f"Noisy distances: {len(old)} labelled objects, {len(new)} new"
    model = DissimilarityClassifier().fit(train, labels[old])
    probabilities = model.predict_proba(test)
    yield _score("latentia", probabilities, labels[new])
    neighbours = KNeighborsClassifier(9, metric="precomputed").fit(train, labels[old])
    yield _score("nine nearest neighbours", neighbours.predict_proba(test), labels[new])

    figure = Figure((11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(train), label="distance")
    left.set(title="What is seen: noisy distances", xlabel="object", ylabel="object")
    _scatter(right, model.transform(test)[:, :2], labels[new], model.classes_[probabilities.argmax(1)])
    right.set(title="What is inferred for new objects", xlabel="component 0", ylabel="component 1", aspect="equal")
    figure.savefig(path, dpi=120)
    yield f"  picture: {path}"


def run(folder: Path) -> Iterator[str]:
    """Lines of the report, as they become ready."""
    yield from signals(folder / "signals.png")
    yield from dissimilarities(folder / "dissimilarities.png")
