"""Labels and groups join by id, and what is unclear about them is asked."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentia.ids import align_values, row_ids
from latentia.metadata import read_labels
from latentia.signals import Signals

QIIME = (
    "# a study\n#SampleID\tSite\tSubject\tpH\n#q2:types\tcategorical\tcategorical\tnumeric\n# a comment\n"
    "7\tskin\t01\t6.5\nextra\tNA\t3\t7\n007\tgut\t1\t5.25\nb\t\t1\t8.1\n"
)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def save(text):
        path.write_bytes(text.encode())
        return path

    path = tmp_path_factory.mktemp("labels") / "metadata.tsv"
    return save


def test_qiime_metadata_joins_by_id(save):
    with pytest.warns(UserWarning, match=r"no row for \['absent'\]"):
        found = read_labels(save(QIIME), ["007", "absent", "b", 7], label="site", group="subject")
    assert found.labels.fillna("").to_dict() == {"007": "gut", "absent": "", "b": "", 7: "skin"}
    assert found.groups.fillna("").tolist() == ["1", "", "1", "01"]
    assert (found.unlisted.tolist(), found.n_ignored) == (["absent"], 1)
    assert str(found) == "Classes: gut 1, skin 1. Unlabelled: 2. Ids only in the metadata, and ignored: 1."


@given(
    order=st.permutations(["1", "2", "3", "4"]),
    form=st.sampled_from(
        [
            lambda table: table.to_csv(index=False),
            lambda table: table.to_csv(index=False, header=False, sep="\t"),
            lambda table: table.set_axis(range(1, 5)).to_csv(quoting=1),
            lambda table: table.set_axis(range(1, 5)).to_csv(sep=" ", quoting=1, index_label=False),
            lambda table: (
                "\ufeffPatients;\n;\n"
                + table.set_axis(["ID", "Label"], axis=1).iloc[:, ::-1].to_csv(sep=";", index=False)
            ),
            lambda table: table.set_index("patient").rename_axis(None).to_csv(),
        ]
    ),
)
def test_the_join_never_follows_position_or_row_numbers(save, order, form):
    table = pd.DataFrame({"patient": order, "label": [f"class {name}" for name in order]})
    assert read_labels(save(form(table)), [1, 2, 3, 4]).labels.tolist() == [f"class {i}" for i in (1, 2, 3, 4)]


def test_a_word_that_may_be_a_gap_is_settled_by_the_caller(save):
    path = save("id,label\na,NA\nb,EU\nc,\n")
    with pytest.raises(ValueError, match=r"'NA' for 1 of 3 objects\. Is that a gap"):
        read_labels(path, list("abc"))
    assert read_labels(path, list("abc"), missing_label="NA").labels.isna().tolist() == [True, False, True]
    assert read_labels(path, list("abc"), missing_label="").labels.isna().tolist() == [False, False, True]


def test_numbered_classes_are_text_and_lookalikes_are_pointed_out(save):
    path = save("label\n-1\n1\n-999\n1\n")
    assert read_labels(path, pd.RangeIndex(4), missing_label="-999").labels.fillna("").tolist() == ["-1", "1", "", "1"]
    with pytest.warns(UserWarning, match=r"\['gut', 'Gut'\] look alike"):
        read_labels(save("id,label\na,gut\nb,Gut\n"), ["a", "b"])


@pytest.mark.parametrize(
    ("text", "ids", "label", "cause"),
    [
        (QIIME, ["7", "007"], "pH", "'pH' is continuous"),
        ("id,age\n" + "".join(f"s{i},{20 + i}\n" for i in range(9)), [f"s{i}" for i in range(9)], None, "continuous"),
        (QIIME, ["x", "z"], "Site", "none of the objects' ids"),
        (QIIME, ["7"], None, r"no column 'label'; it has \['#SampleID', 'Site'"),
        (QIIME, ["b"], "Site", "no label for any"),
        (QIIME + "7\tgut\t1\t1\n", ["007"], "Site", r"more than once.*\['7'\]"),
        ("label\nx\nz\n", ["a", "b"], None, "no column of ids"),
        ("label\nx\nz\n", pd.RangeIndex(3), None, "2 rows for 3 objects"),
        ("id,label\na,x\nb,big, red\n", ["a", "b"], None, "line 3 has 3 cells"),
    ],
)
def test_bad_metadata_is_refused_with_its_cause(save, text, ids, label, cause):
    with pytest.raises(ValueError, match=f"metadata.tsv: .*{cause}"):
        read_labels(save(text), ids, label=label)


def test_signals_lend_their_ids_if_they_are_unique():
    signals = Signals.from_array([[1.0], [2.0]], ids=["a", "b"])
    assert row_ids(signals).tolist() == ["a", "b"]
    assert align_values(pd.Series({"a": 1, "b": 2}), row_ids(signals[[1, 1]]), "y") == [2, 2]
