"""Every way of writing a matrix reads back as that matrix, and a damaged file is refused with its cause."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from latentia import DissimilarityClassifier, inputs
from latentia.distance_files import read_distances
from latentia.file_kinds import file_kind
from latentia.ids import align_square
from latentia.matrices import read_training

NAMES = ["007", "7", "NA", "Hook of H", "é-1", "1e3"]
NUMBERS = ["101", "007", "55", "3", "12", "9"]


def matrix_of(ids, seed=0):
    values = squareform(pdist(np.random.default_rng(seed).normal(size=(len(ids), 3)))).round(6)
    return pd.DataFrame(values, ids, ids)


def lines(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def triangle(matrix, diagonal, ids=True):
    return [[name] * ids + row[: i + diagonal].tolist() for i, (name, row) in enumerate(rows_of(matrix))]


def rows_of(matrix):
    return zip(matrix.index, matrix.to_numpy(), strict=True)


def pairs(matrix, once=False):
    return [(a, b, matrix.iloc[i, j]) for i, a in enumerate(matrix) for j, b in enumerate(matrix) if i < j or not once]


def phylip(rows, wrap=4):
    def numbers(values):
        return "\n".join("".join(f" {x:.6f}" for x in values[at : at + wrap]) for at in range(0, len(values), wrap))

    return f"   {len(rows)}\n" + "".join(f"{name:<10}{numbers(values)}\n" for name, *values in rows)


def lower(matrix, k=0):
    return matrix.where(np.tri(len(matrix), k=k, dtype=bool))


WITH_IDS = {
    "pandas": lambda m: m.to_csv(),
    "named corner": lambda m: m.to_csv(index_label="Sample ID"),
    "lsmat": lambda m: m.to_csv(sep="\t"),
    "header only": lambda m: m.to_csv(index=False),
    "row ids only": lambda m: m.to_csv(header=False),
    "shuffled columns": lambda m: m.iloc[:, ::-1].to_csv(),
    "write.csv2": lambda m: m.to_csv(sep=";", decimal=",", quoting=2),
    "write.table": lambda m: m.to_csv(sep=" ", quoting=2, index_label=False),
    "excel": lambda m: "\ufeffDistances;;\r\n;;\r\n" + m.to_csv(sep=";", decimal=",").replace("\n", ";\r\n") + ";;\r\n",
    "notes": lambda m: "sep=,\nExported,2024-01-31\n\n" + m.to_csv(lineterminator="\r"),
    "lower with NA": lambda m: lower(m).to_csv(na_rep="NA"),
    "upper with gaps": lambda m: lower(m, -1).T.to_csv(index_label="id"),
    "lower with zeros": lambda m: lower(m).fillna(0).to_csv(),
    "printed dist": lambda m: lower(m, -1).iloc[1:, :-1].to_csv(),
    "ragged with header": lambda m: lines([["", *m], *triangle(m, 1)], "\t"),
    "ragged": lambda m: lines(triangle(m, 1), ","),
    "pairs": lambda m: lines([("a", "b", "distance"), *pairs(m)], ","),
    "pairs once": lambda m: lines(pairs(m, once=True), "\t"),
    "pairs by R": lambda m: pd.DataFrame(pairs(m), columns=["Var1", "Var2", "Freq"]).to_csv(quoting=2),
    "stacked": lambda m: m.stack().to_csv(),
    "stacked and reset": lambda m: m.stack().reset_index().to_csv(index=False),
    "mash": lambda m: lines([(b, a, d, 0, "1/1000") for a, b, d in pairs(m)], "\t"),
    "mothur lower": lambda m: lines([[len(m)], *triangle(m, 0)], "\t"),
    "mothur square": lambda m: f"{len(m)}\n" + m.to_csv(sep="\t", header=False),
    "phylip square": lambda m: phylip([[name, *row] for name, row in rows_of(m)]),
    "phylip lower": lambda m: phylip(triangle(m, 0)),
    "phylip diagonal": lambda m: phylip(triangle(m, 1)),
    "phylip upper": lambda m: phylip([[name, *row[i + 1 :]] for i, (name, row) in enumerate(rows_of(m))]),
}
WITHOUT_IDS = {
    "plain": lambda m: m.to_csv(header=False, index=False),
    "savetxt": lambda m: "# made by a script\n" + m.to_csv(header=False, index=False, sep=" ", float_format="%.8e"),
    "pandas": lambda m: pd.DataFrame(m.to_numpy()).to_csv(index=False),
    "ragged": lambda m: lines(triangle(m, 1, ids=False), ","),
    "ragged without diagonal": lambda m: lines(triangle(m, 0, ids=False), " "),
    "padded": lambda m: lower(m).to_csv(header=False, index=False),
    "padded without diagonal": lambda m: lower(m, -1).to_csv(header=False, index=False),
}


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    path = tmp_path_factory.mktemp("distances") / "matrix.txt"
    return save


def assert_same(found, expected):
    assert found.index.tolist() == expected.index.tolist()
    assert found.columns.tolist() == expected.columns.tolist()
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.mark.parametrize("ids", [NAMES, NUMBERS], ids=["names", "numbers"])
@pytest.mark.parametrize("form", WITH_IDS)
def test_each_form_keeps_values_and_ids(save, form, ids):
    path = save(WITH_IDS[form](matrix_of(ids)))
    assert_same(read_distances(path), matrix_of(ids))
    if ids is NAMES:
        assert file_kind(path) == "distances"


@pytest.mark.parametrize("form", WITHOUT_IDS)
def test_each_form_without_ids_has_row_numbers(save, form):
    path = save(WITHOUT_IDS[form](matrix_of(NAMES)))
    assert_same(read_distances(path), matrix_of(range(6)))
    assert file_kind(path) == "distances"


def test_archives_and_arrays_are_known_by_content(save):
    matrix = matrix_of(NAMES)
    text = matrix.to_csv(sep="\t")
    for content in (gzip.compress(text.encode()), zipped({"x/VERSION": "5", "x/data/distance-matrix.tsv": text})):
        assert_same(read_distances(save(content)), matrix)
    for array in (matrix.to_numpy(), squareform(matrix)):
        assert_same(read_distances(save(npy(array))), matrix_of(range(6)))
    assert_same(read_distances(save(text.encode("utf-16")), encoding="utf-16"), matrix)


def test_quirks_of_names(save):
    matrix = matrix_of(["1 a", "b-c", "d", "e"])
    assert_same(read_distances(save(matrix.set_axis(["X1.a", "b.c", "D", "e"], axis=1).to_csv())), matrix)
    assert_same(read_distances(save(lines(triangle(matrix, 0), ","))), matrix)
    with pytest.warns(UserWarning, match=r"\['a', 'A'\] look alike"):
        assert read_distances(save("a,b,1\nb,c,2\nA,c,3\n")).shape == (4, 4)
    numbered = matrix_of([f"Seq {i}" for i in range(4)])
    assert_same(read_distances(save(phylip(triangle(numbered, 0)))), numbered)
    assert read_distances(save("2\nabcdefghij\nklmnopqrst0.5 \n")).loc["abcdefghij", "klmnopqrst"] == 0.5


@pytest.mark.parametrize("form", ["pandas", "ragged", "mothur lower", "pairs once"])
def test_rows_beyond_those_that_give_the_layout(save, form, monkeypatch):
    monkeypatch.setattr("latentia.tables.SAMPLE_LINES", 6)
    matrix = matrix_of([f"s{i}" for i in range(15)])
    assert_same(read_distances(save(WITH_IDS[form](matrix))), matrix)


@pytest.mark.parametrize("ids", [NAMES, NUMBERS], ids=["names", "numbers"])
def test_prediction_gets_new_by_training_objects(save, ids):
    matrix = matrix_of(ids)
    training, new = [ids[i] for i in (4, 0, 3, 2)], [ids[1], ids[5]]
    block = matrix.loc[new, sorted(training)]
    listed = [(b, a, block.loc[a, b]) for a in new for b in training]
    texts = [matrix.to_csv(), block.to_csv(), block.T.to_csv(), block.to_csv(index_label="new"), lines(listed, ",")]
    for text in [*texts, WITH_IDS["pairs once"](matrix), WITH_IDS["phylip lower"](matrix)]:
        assert_same(read_distances(save(text), training=training), matrix.loc[new, training])
    unnamed = matrix.loc[new, training].reset_index(drop=True)
    for text in (block.to_csv(index=False), unnamed.to_csv(index=False, header=False)):
        assert_same(read_distances(save(text), training=training), unnamed)
    with pytest.raises(ValueError, match=r"no column for the training objects \['other'\]"):
        read_distances(save(block.to_csv()), training=[*training, "other"])
    with pytest.raises(ValueError, match="6 columns for 4 training objects"):
        read_distances(save(npy(matrix)), training=4)


SQUARE = ",a,b,c\na,0,1,2\nb,1,0,3\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n \n", "empty"),
        (",a,b\n", "no rows"),
        ("1," * 100_001, "more than 100,000 columns"),
        (SQUARE + "c,2,3", "line 4 has 3 cells"),
        (SQUARE + "c,2,3,0,5", "line 4 has 5 cells"),
        (SQUARE + "c,2,#DIV/0!,0", r"line 4, column 3 \(b\), has '#DIV/0!'"),
        (SQUARE + "c,2,3\x005,0", "NUL"),
        (SQUARE + "b,2,3,0", r"more than once in its rows: \['b'\]"),
        (SQUARE + "c,2,3,0\nTotal,3,4,5", "spreadsheet's total"),
        (",a,b,c\na,0\nb,1,5,0\nc,2,3,0\n", "don't go on growing"),
        (",a,b,c\na,0\nb,1,0\nc,2\n", "line 4 has 2 cells, and should have 4"),
        (SQUARE + ",2,3,0", "row 4 has no id"),
        (SQUARE + '"c,2,3,0', "quote"),
        ("\ta\tb\na\t0\t1,234\nb\t1,234\t0\n", 'decimal=","'),
        (";a;b\na;0;1.234\nb;1.234;0\n", 'decimal="."'),
        (",1,2\n1,,3\n2,3,\n", "ids or distances"),
        ("a,b,1\na,c,2\na,b,3\n", r"pair \['a', 'b'\] is listed with different distances"),
        ("x,y,jaccard,bray\na,b,1,2\na,c,2,3\n", "Name one of them distance"),
        ("3\na\nb\t1\n", "counts 3 objects, but it ends after 2"),
        ("2\na\nb\t1\n2\na\nb\t2\n", "more follow"),
        ("3\na\nb\t1\nc\t2\n", "'c' has 1 distances, and should have 2"),
        (",é\né,0\n".encode("cp1252"), "not UTF-8"),
        (gzip.compress(SQUARE.encode())[:-9], "cut short"),
        (zipped({"xl/workbook.xml": ""}), "workbook"),
        (zipped({"x/VERSION": "5", "x/data/table.biom": ""}), "neither a QIIME 2 DistanceMatrix"),
        (npy(np.array([{}])), "Python objects"),
        (npy(np.eye(9))[:-9], "cut short"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_name_and_cause(save, content, cause):
    with pytest.raises(ValueError, match=f"matrix.txt: .*{cause}"):
        read_distances(save(content))


def test_too_many_values_are_refused(save, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_CELLS", 30)
    matrix = matrix_of(NAMES)
    tall = gzip.compress(b"1.5,2,3,4\n" * 20)
    for content in (npy(matrix), "99999\na\n", tall, matrix.to_csv(), lines([(i, i + 1, 1) for i in range(6)], ",")):
        with pytest.raises(ValueError, match="the limit is 30"):
            read_distances(save(content))


@given(
    ids=st.lists(
        st.from_regex(r"[a-cé][a-c0-9 ,;\"'.#-]{0,6}[a-c]", fullmatch=True), min_size=4, max_size=7, unique=True
    ),
    separator=st.sampled_from(",;\t "),
    comma=st.booleans(),
    quoting=st.sampled_from([0, 1, 2]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    title=st.sampled_from(["", "\ufeff", "Distances\n", "# a, b\n\n"]),
    listed=st.booleans(),
)
def test_any_dialect_reads_as_the_clean_file(save, ids, separator, comma, quoting, ending, title, listed):
    matrix = matrix_of(ids)
    table = pd.DataFrame(pairs(matrix), columns=["from", "to", "km"]) if listed else matrix
    decimal = "," if comma and separator != " " else "."
    quoting = quoting or 2 * (separator == " ")
    text = table.to_csv(sep=separator, decimal=decimal, quoting=quoting, lineterminator=ending, index=not listed)
    assert_same(read_distances(save(title + text)), matrix)


@settings(max_examples=150)
@given(form=st.sampled_from(sorted(WITH_IDS)), data=st.data())
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_is_refused_or_stays_where_it_is(save, form, data):
    matrix = matrix_of(["ab", "cd", "ef", "gh", "ij"])
    text = WITH_IDS[form](matrix)
    at = data.draw(st.integers(0, len(text) - 1))
    path = save(text[:at] + data.draw(st.sampled_from(["", *'\t\n",; x-#'])) + text[at + data.draw(st.booleans()) :])
    try:
        found = read_distances(path)
        read_training(DissimilarityClassifier(), *align_square(found))
    except ValueError:
        return
    found = found.reindex(index=matrix.index, columns=matrix.index)
    assert (abs(found - matrix) > 1e-9).sum(axis=None) <= 2


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.sampled_from(["", "0", "1", "2", "1.5", "a", "b", "NA", "id", "#", '"']), max_size=5)),
    st.data(),
)
def test_nonsense_raises_only_value_errors_that_name_the_file(save, rows, data):
    path = save(lines(rows, data.draw(st.sampled_from(",\t "))))
    for read in (read_distances, lambda path: read_distances(path, training=["a", "b"]), file_kind):
        try:
            read(path)
        except ValueError as error:
            assert str(error).startswith(str(path))
