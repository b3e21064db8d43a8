"""Draws the README's picture: what each classifier sees, and what it infers."""

from pathlib import Path

from matplotlib.figure import Figure

import latentia as lt

figure = Figure((13, 3.3), layout="constrained")
seen_signals, parameters, seen_distances, positions = figure.subplots(1, 4, width_ratios=[6, 6, 4, 5])

echoes, labels = lt.simulate.echoes(15)
model = lt.SignalClassifier(lt.Brown("jason")).fit(echoes, labels)
for k, label in enumerate(model.classes_):
    seen_signals.plot(echoes[labels == label][:2].T, color=f"C{k}", linewidth=0.8)
seen_signals.set(title="Seen: noisy signals", xlabel="gate", ylabel="power")
lt.plots.plot_parameters(model, ["swh"], [parameters])
parameters.set(title="Inferred: each class's parameters", xlabel="wave height (m)")

matrix, labels = lt.simulate.distances(30)
model = lt.DissimilarityClassifier(2, error=lt.DistanceError("within_between")).fit(matrix, labels)
seen_distances.imshow(matrix)
seen_distances.set(title="Seen: noisy distances", xlabel="object", ylabel="object", xticks=[], yticks=[])
lt.plots.plot_embedding(model, positions)
positions.set(title="Inferred: positions and classes", xlabel="", ylabel="", xticks=[], yticks=[])
positions.get_legend().remove()

figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
