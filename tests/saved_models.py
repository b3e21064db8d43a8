"""Small models of each kind. As a script, it saves them with new data and predictions for later versions to match.

`python tests/saved_models.py` adds what the folder of the current format lacks. A released file is never made again.
"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse

import latentia as lt
from latentia import simulate
from latentia.model_files import FORMAT

SAVED = Path(__file__).parent / "saved"
QUICK = {"population": lt.Gaussian(), "inference": lt.PlugIn(draws=12)}


def line(t, level, slope, arm):
    return level + slope * t * jnp.where(arm == 0, 1, -1)


def scatter(mean, width):
    return dist.Normal(mean, width)


FUNCTIONS = {"line": line, "scatter": scatter}


def ids_of(n, seed):
    return [f"{seed}{k:02}" for k in range(n)]


def curves(n, seed):
    """A long table, in which signals differ in length."""
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(n), 6 + np.arange(n) % 3)
    t, arm = rng.uniform(-1, 1, len(owner)).round(2), np.arange(len(owner)) % 2
    level, slope = (np.arange(n) % 2 + rng.normal(0, 0.4, (2, n)))[:, owner]
    y = rng.normal(level + slope * t * (1 - 2 * arm), 0.2).round(3)
    columns = {"id": np.array(ids_of(n, seed))[owner], "t": t, "y": y, "arm": np.array(["left", "right"])[arm]}
    return pd.DataFrame(columns | {"label": np.array(["1", "=up"])[owner % 2], "patient": owner // 2 + 987650})


def light_curves(n, seed):
    rng = np.random.default_rng(seed)
    owner, t, band = np.repeat(np.arange(n), 12), np.tile(np.linspace(-15, 60, 12), n), np.resize(["g", "r"], 12 * n)
    y = 100 * np.exp(-t / (20 + 25 * (owner % 2))) / (1 + np.exp(-t / 4)) + rng.normal(0, 3, len(t))
    columns = {"id": np.array(ids_of(n, seed))[owner], "t": (t + 59000).round(2), "y": y.round(1), "yerr": 3.0}
    return pd.DataFrame(columns | {"band": band, "label": np.array(["fast", "slow"])[owner % 2]})


def wide(values, labels, seed):
    return pd.DataFrame(values.round(4), pd.Index(ids_of(len(values), seed), name="id")).assign(label=labels)


def echoes(n, seed):
    return wide(*simulate.echoes(n // 3, seed), seed).reset_index()


def features(n, seed):
    labels = np.arange(n) % 2
    return wide(np.random.default_rng(seed).normal(labels[:, None], size=(n, 2)), labels, seed).reset_index()


def distances():
    """Training by training, their labels, and new by training."""
    matrix, labels = simulate.distances(6)
    ids, new = np.array(ids_of(18, 0)), np.arange(18) % 3 == 0
    frame = pd.DataFrame(matrix.round(3), ids, ids)
    return frame.loc[~new, ~new], pd.Series(labels, ids)[~new], frame.loc[new, ~new]


def curve_model():
    forward = lt.Forward(line, {"level": dist.Normal(0, 1), "slope": dist.TruncatedNormal(0, 1, low=-4)})
    return lt.SignalClassifier(forward, noise=lt.CustomNoise(scatter, {"width": dist.LogNormal(-1, 1)}), **QUICK)


def _fit_signals(model, table, folder, name):
    table(12, 0).to_csv(path := folder / f"{name}_new.csv", index=False)
    model.fit(*lt.read_signals(path))
    table(6, 1).to_csv(path, index=False)
    return model


def _fit_distances(model, are_landmarks, folder, name):
    matrix, labels, new = distances()
    if are_landmarks:
        matrix = sparse.csr_array(np.tril(matrix.to_numpy()) * (np.arange(12) < 3))
        labels, new = [None, *pd.factorize(labels)[0][1:]], new.set_axis(range(12), axis=1)
    new.to_csv(folder / f"{name}_new.csv")
    return model.fit(matrix, labels)


def read_new(model, path):
    if isinstance(model, lt.SignalClassifier):
        return lt.read_signals(path)[0]
    return lt.read_distances(path, training=model.n_features_in_ if model.ids_ is None else model.ids_)


def main(folder):
    short = lt.Gibbs(chains=2, warmup=50, draws=6)
    sampled = {"population": lt.DirichletProcess(truncation=3), "inference": short}
    forward = curve_model().forward
    each = {"1": forward, "=up": forward.replace(params=forward.params | {"level": dist.Normal(1, 1)})}
    recipes = {
        "curves": (_fit_signals, curve_model(), curves),
        "distances": (_fit_distances, lt.DissimilarityClassifier(**QUICK), False),
        "echoes": (_fit_signals, lt.SignalClassifier(lt.Brown("jason"), **sampled), echoes),
        "two_models": (_fit_signals, curve_model().set_params(forward=each), curves),
        "light_curves": (_fit_signals, lt.SignalClassifier(lt.Bazin(), **QUICK), light_curves),
        "features": (_fit_signals, lt.SignalClassifier(lt.Identity(), **QUICK), features),
        "landmarks": (_fit_distances, lt.DissimilarityClassifier(2, **sampled), True),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (fit, model, data) in recipes.items():
        if (path := folder / f"{name}.nc").exists():
            continue
        fit(model, data, folder, name).save(path)
        new = read_new(model, folder / f"{name}_new.csv")
        expected = model.predictions(new)
        pd.testing.assert_frame_equal(lt.load(path, functions=FUNCTIONS).predictions(new), expected, check_exact=True)
        expected.to_csv(folder / f"{name}_expected.csv")
        model.held_out_.to_csv(folder / f"{name}_held_out.csv")


if __name__ == "__main__":
    main(SAVED / f"format{FORMAT}")
