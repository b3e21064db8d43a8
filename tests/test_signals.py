"""`Signals`, and how its samples are cut into chunks."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

import latentia as lt
from latentia.inference.signal_blocks import CHUNKS, Batch, Stacks, take_rows
from latentia.models.samples import Layout, Table

FRAME = pd.DataFrame(
    {
        "id": ["b", "007", "b", "b", "007", "c"],
        "label": ["x", None, "x", None, None, "y"],
        "t": [2.0, 5.0, 1.0, 2.0, 4.0, 0.0],
        "y": [1.0, 2.0, 3.0, 4.0, 5.0, np.nan],
        "yerr": [0.1, 0.2, 0.3, 0.4, 0.5, np.nan],
        "band": ["g", "r", "r", "g", "g", "r"],
    }
)
lengths = st.lists(st.integers(1, 40), min_size=1, max_size=150).map(np.array)


def test_a_long_table_keeps_its_order_of_ids_and_its_repeated_times():
    signals, labels = lt.Signals.from_frame(FRAME)
    assert list(signals.ids) == list(labels.index) == ["b", "007", "c"]
    assert list(labels.fillna("none")) == ["x", "none", "y"]
    assert list(signals[0].column("t")) == [1, 2, 2]
    assert list(signals[0].column("band")) == ["r", "g", "g"]
    renamed = FRAME.rename(columns={"id": "ID", "t": "day", "y": "flux"}).assign(y="other")
    pd.testing.assert_frame_equal(lt.Signals.from_frame(renamed, t="day", y="flux")[0].to_frame(), signals.to_frame())


def test_dates_are_days():
    dated = FRAME.assign(t=pd.Timestamp("1970-01-11") + pd.to_timedelta(FRAME["t"], "h"))
    np.testing.assert_allclose(lt.Signals.from_frame(dated)[0][1].column("t"), [10 + 4 / 24, 10 + 5 / 24])


def test_an_array_matches_pandas_labels_and_takes_dates():
    values = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], ["a", "b"], ["u", "v"])
    info, t = {"period": pd.Series({"b": 20, "a": 10})}, pd.date_range("1970-01-02", periods=2)
    frame = lt.Signals.from_array(values, t=t, yerr=values.iloc[::-1, ::-1], info=info).to_frame()
    assert frame[["t", "yerr", "period"]].to_numpy().T.tolist() == [[1, 2, 1, 2], [1, 2, 3, 4], [10, 10, 20, 20]]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("label", "y", r"'b' has more than one label: \['x', 'y'\]"),
        ("yerr", 0.0, "'b' has yerr = 0.0"),
        ("yerr", np.nan, "'b' has yerr = nan"),
        ("t", np.nan, "'b' has t = nan"),
        ("y", np.inf, "'b' has y = inf"),
        ("y", "<0.1", "'b' has y = '<0.1', which is not a number"),
        ("id", None, "Row 3 of the table has no id"),
    ],
)
def test_a_fault_names_its_signal(column, value, message):
    frame = FRAME.astype({column: object})
    frame.loc[3, column] = value
    with pytest.raises(ValueError, match=message):
        lt.Signals.from_frame(frame)


@given(lengths=lengths, seed=st.integers(0, 99))
def test_signals_index_like_an_array(lengths, seed):
    owner, rng = np.repeat(np.arange(len(lengths)), lengths), np.random.default_rng(seed)
    signals = lt.Signals.from_frame(pd.DataFrame({"id": owner, "t": 0.0, "y": 1.0 * owner}))[0]
    for key in rng.integers(-len(lengths), len(lengths), 5), rng.random(len(lengths)) < 0.5, slice(None, None, -2):
        rows = np.arange(len(lengths))[key]
        assert list(signals[key].ids) == list(rows)
        np.testing.assert_array_equal(signals[key].column("y"), np.repeat(rows, lengths[rows]))


def test_scikit_learn_splits_signals_with_their_labels():
    _, test, _, labels = train_test_split(*lt.Signals.from_frame(FRAME), random_state=0)
    assert list(test.ids) == list(labels.index)


@given(lengths=lengths, width=st.sampled_from([None, 2, 8]), longest=st.sampled_from([1, 5000]))
def test_blocks_hold_every_sample_once_and_a_long_signal_lengthens_no_other(lengths, width, longest):
    lengths = np.r_[longest if width else 1, lengths]
    y = np.arange(lengths.sum(), dtype=float)
    table = Table(np.where(y % 7 == 3, np.nan, y), lengths, {"t": y})
    samples = Layout(width).cut(table, {})
    np.testing.assert_array_equal(samples.value[samples.observed], table.seen)

    totals = []
    for rows, used, (blocks,) in Stacks(Batch(samples, np.zeros(len(lengths), int))).all:
        for k in np.flatnonzero(used[:, 0]):
            block, size = take_rows(jax.device_get(blocks.samples), k), rows.shape[1]
            totals += list(np.bincount(block.spread(np.arange(size)), (block.t * block.observed).sum(1), size)[used[k]])
            assert len(block.value) <= CHUNKS * size or rows[k, 0] == 0
    np.testing.assert_allclose(totals, table.reduce(np.add, np.nan_to_num(table.y), 0), rtol=1e-5)
