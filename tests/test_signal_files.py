"""Signals from long and wide tables, arrays and altimeter products."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from latentia.file_kinds import file_kind
from latentia.signal_files import read_signals

IDS, LABELS, TIMES = ["007", "7", "NA"], ["sea ice", "", "land"], [0.5, 2, 10, 11]
VALUES = np.array([[1.25, -2.5, 3, 1e-13], [4, np.nan, 6.5, 0], [9, 7.75, 8, 1]])
LONG = pd.DataFrame({"id": np.repeat(IDS, 4), "label": np.repeat(LABELS, 4), "t": TIMES * 3, "y": VALUES.ravel()})
WIDE = pd.DataFrame(VALUES, pd.Index(IDS, name="id"), TIMES).assign(label=LABELS)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def save(text, name="signals.csv"):
        (folder / name).write_bytes(text.encode())
        return folder / name

    folder = tmp_path_factory.mktemp("signals")
    return save


def assert_read(found, times=TIMES):
    signals, labels = found
    assert signals.ids.tolist() == labels.index.tolist() == IDS
    assert labels.fillna("").tolist() == LABELS
    np.testing.assert_allclose(signals.column("y"), VALUES.ravel(), rtol=1e-14)
    np.testing.assert_allclose(signals.column("t"), list(times) * 3, rtol=1e-14)


@given(
    wide=st.booleans(),
    marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]),
    title=st.sampled_from(["", "\ufeff", "My curves\n", "Exported,today\n\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n \n"]),
    gap=st.sampled_from(["", "NA", "#N/A"]),
    row_names=st.sampled_from([{"index": False}, {}, {"index_label": False}]),
    capitals=st.booleans(),
    quoting=st.sampled_from([0, 1]),
    data=st.data(),
)
def test_any_dialect_reads_as_the_clean_file(save, wide, marks, title, ending, gap, row_names, capitals, quoting, data):
    table = WIDE.reset_index() if wide else LONG
    table = table[data.draw(st.permutations(list(table)))].rename(columns=str)
    table = table.rename(columns=lambda name: f"{name.upper()} ") if capitals else table
    options = {"sep": marks[0], "decimal": marks[1], "na_rep": gap, "quoting": quoting, "lineterminator": ending}
    path = save(title.replace(",", marks[0]) + table.to_csv(**options, **row_names))
    assert_read(read_signals(path))
    assert file_kind(path) == "signals"


def test_named_columns_and_other_columns(save):
    table = LONG.set_axis(["star", "type", "mjd", "flux"], axis=1).assign(e=0.5, band="g", subject="01", dose=2.5)
    found = read_signals(save(table.to_csv(index=False)), id="star", label="Type", t="mjd", y="flux", yerr="e")
    assert_read(found)
    assert [found[0].column(name)[0] for name in ("yerr", "band", "subject", "dose")] == [0.5, "g", "01", 2.5]
    assert read_signals(save(LONG.to_csv()), label="")[1] is None


@pytest.mark.parametrize(
    ("names", "times"),
    [
        (["day7", "day14", "day21", "day60"], [7, 14, 21, 60]),
        (["V1", "V2", "V3", "V4"], [0, 1, 2, 3]),
        (["X0.5", "X2", "X10", "X11"], TIMES),
        (["-2 s", "-1 s", "0 s", "1.5 s"], [-2, -1, 0, 1.5]),
        (["1970-01-02", "1970-01-03", "1970-02-01", "1971-01-01"], [1, 2, 31, 365]),
    ],
)
def test_a_wide_header_gives_the_times(save, names, times):
    with pytest.warns(UserWarning, match=r"\['co2'\] .* count as constants"):
        found = read_signals(save(WIDE.set_axis([*names, "label"], axis=1).assign(co2=[1, 2, 3], age=4).to_csv()))
    assert_read(found, times)
    assert found[0].constant("co2").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2 Jan 1970 00:00", "14 Jan 1970 12:00", {}),
        ("1970-01-02T00:00", "1970-01-14T14:00+02:00", {}),
        ("02/01/1970 00:00", "14/01/1970 12:00", {}),
        ("1/2/1970 0:00", "1/14/1970 12:00", {}),
        ("1970010200", "1970011412", {"date_format": "%Y%m%d%H"}),
    ],
)
def test_dates_become_days(save, first, second, options):
    signals, _ = read_signals(save(f"id,t,y\na,{second},2\na,{first},1\n"), **options)
    assert signals.samples.to_numpy().tolist() == [[1, 1], [13.5, 2]]


def test_bare_numbers_and_several_files(save, tmp_path):
    values = np.r_[VALUES, np.full((1, 4), np.nan), VALUES]
    np.save(tmp_path / "a.npy", values)
    np.savetxt(tmp_path / "b.txt", values)
    paths = [tmp_path / "a.npy", tmp_path / "b.txt", save(pd.DataFrame(values).to_csv(index=False, na_rep="NA"))]
    signals, labels = read_signals(paths)
    assert labels is None
    assert signals.ids.tolist() == list(range(21))
    np.testing.assert_allclose(signals.column("y"), np.tile(values.ravel(), 3), rtol=1e-14)
    assert {file_kind(path) for path in paths} == {"signals"}
    assert_read(read_signals([save(LONG[:4].to_csv(), "first.csv"), save(LONG[4:].to_csv())]))
    rising = save("1.5,2,3\n4,5,6\n")
    assert [len(read_signals(rising, header=header)[0]) for header in (True, False)] == [1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("star,mjd,flux\na,1,2\n", "name them with id=, t= and y="),
        ("star,t,y\na,1,2\n", "no column 'id'"),
        ("id,t,y,y\na,1,2,3\n", "2 columns are named 'y'"),
        ("id,t,y\n,s,cm\na,1,2\n", r"line 2, column 2 \(t\), has 's'"),
        ("id,t,y\na,1,2\na,2\n", "line 3 has 2 cells"),
        ("id,t,y\na,1,2,5\na,2,3,5\n", "line 2 has 4 cells"),
        ("id,t,y\na,1,2\n,2,3\n", "row 3 has no id"),
        ("id,t,y\na,1,2\na,2,3\nTotal,3,5\n", "total"),
        ('id,t,y\n"a,1,2\n"b,2,3\nc,2,3\n', "stray quote"),
        ("id,t,y\na,01/02/2024,2\na,01/03/2024,3\n", 'date_format="%d/%m/%Y" or date_format="%m/%d/%Y"'),
        ("id,t,y\na,2024-01-31,2\na,2024-02-31,3\n", "'2024-02-31' can't be read as a date"),
        ("id,label,t,y\na,NA,1,2\n", 'missing_label="NA"'),
        ("id,label,t,y\na,x,1,2\na,z,2,2\n", "more than one label"),
        ("id,,1,2\na,1,2,3\n", "column 2 has values but no name"),
        ("id,0,1\na,1,2\na,3,4\n", "more than once"),
        ("1.5,2,3\n4,5,6\n", "header=True or header=False"),
        ("1,0.2,0.5\n2,0.1,0.7\n1,0.3,0.3\n", "first column could hold ids, labels or samples"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_cause(save, text, cause):
    with pytest.raises(ValueError, match=f"signals.csv: .*{cause}"):
        read_signals(save(text))


@pytest.mark.parametrize(
    "text", ["star,mjd,flux\na,1,2\nb,1,3\n", "1,2,0.5\n1,3,0.7\n2,3,0.1\n1,4,2\n2,4,3\n", "1,.5\n.5,1\n"]
)
def test_the_kind_of_a_file_is_not_guessed(save, text):
    with pytest.raises(ValueError, match="unclear whether it holds distances or signals"):
        file_kind(save(text))


CELLS = st.sampled_from(["", "0", "1", "2.5", "a", "NA", "id", "t", "y", "label", "x1", "x2", "2024-01-31", '"'])


@settings(max_examples=150)
@given(st.sampled_from(["", "id,t,y\n", "id,0,1\n"]), st.lists(st.lists(CELLS, min_size=2, max_size=4), max_size=4))
@pytest.mark.filterwarnings("ignore:.*count as constants")
def test_nonsense_raises_only_value_errors_that_name_the_file(save, header, rows):
    path = save(header + "\n".join(map(",".join, rows)))
    try:
        signals, _ = read_signals(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        assert 0 < len(signals) <= len(rows)


SECONDS = {"units": "seconds since 2000-01-01 00:00:00.0"}
DEGREES = {"scale_factor": 1e-6, "_FillValue": np.int32(2147483647)}
COUNTS = np.arange(40 * 104).reshape(40, 104)


def mask(dim, flags):
    names = {"flag_values": np.int8([0, 1, 3]), "flag_meanings": "ocean lake land", "_FillValue": np.int8(127)}
    return dim, np.int8(flags), names


def place(dims, shape, time, latitude, longitude):
    steps = np.arange(40, dtype=np.int32).reshape(shape)
    return {
        time: (dims, 86400.0 + steps, SECONDS),
        latitude: (dims, steps * 500_000, DEGREES),
        longitude: (dims, steps * -250_000, DEGREES),
    }


def jason_counts(dtype):
    counts = COUNTS.astype(dtype)
    counts[5], counts[6, 3] = 32767, 32767
    return counts, {"_FillValue": dtype(32767), "scale_factor": 0.5}


def write_flat_jason(path, engine="scipy"):
    counts, attributes = jason_counts(np.int16)
    variables = place(("time", "meas_ind"), (2, 20), "time_20hz", "lat_20hz", "lon_20hz") | {
        "waveforms_20hz_ku": (("time", "meas_ind", "wvf_ind"), counts.reshape(2, 20, 104), attributes),
        "surface_type": mask("time", [0, 3]),
    }
    xr.Dataset(variables).to_netcdf(path, engine=engine)


def write_grouped_jason(path):
    track = place("time", 40, "time", "latitude", "longitude")
    groups = {
        "data_20": xr.Dataset(track | {"surface_classification_flag": mask("time", np.repeat([0, 3], 20))}),
        "data_20/ku": xr.Dataset({"power_waveform": (("time", "samples"), *jason_counts(np.int32))}),
    }
    xr.DataTree.from_dict(groups).to_netcdf(path, engine="h5netcdf")


def test_both_jason_layouts_in_one_call(tmp_path):
    paths = [tmp_path / name for name in ("d.nc", "e.nc", "f.nc")]
    write_flat_jason(paths[0])
    write_flat_jason(paths[1], "h5netcdf")
    write_grouped_jason(paths[2])
    signals, labels = read_signals(paths, label="surface")
    records = np.delete(np.arange(40), 5)
    expected = np.where(COUNTS[6, 3] == COUNTS, np.nan, COUNTS / 2)[records]
    np.testing.assert_array_equal(signals.column("y").reshape(3, 39, 104), [expected] * 3)
    assert signals.ids.tolist() == [f"{stem}:{record}" for stem in "def" for record in records]
    assert labels.tolist() == (["ocean"] * 19 + ["land"] * 20) * 3
    np.testing.assert_allclose(
        signals.info[["record", "latitude", "longitude"]], np.outer([*records] * 3, [1, 0.5, -0.25])
    )
    assert (signals.info["time"] == pd.Timestamp("2000-01-02") + pd.to_timedelta([*records] * 3, "s")).all()
    assert file_kind(paths[0]) == "signals"
    with pytest.raises(ValueError, match="more than once"):
        read_signals([paths[0]] * 2)
    for path in paths[:2]:
        path.write_bytes(path.read_bytes()[:3000])
        with pytest.raises(ValueError, match="damaged or cut short"):
            read_signals(path)


def test_cryosat_is_scaled_to_watts_and_keeps_its_peaks(tmp_path):
    counts = np.uint16(COUNTS)
    counts[:, 40] = 65535
    product = xr.Dataset(
        place("time_20_ku", 40, "time_20_ku", "lat_20_ku", "lon_20_ku")
        | {
            "pwr_waveform_20_ku": (("time_20_ku", "ns_20_ku"), counts, {"scale_factor": np.uint16(1)}),
            "echo_scale_factor_20_ku": ("time_20_ku", np.full(40, 750_000_000, np.int32), {"scale_factor": 1e-9}),
            "echo_scale_pwr_20_ku": ("time_20_ku", np.int32([-54, -56] * 20), {"_FillValue": np.int32(-(2**31))}),
            "ind_meas_1hz_20_ku": ("time_20_ku", np.int16([0] * 7 + [1] * 20 + [2] * 13)),
            "surf_type_01": mask("time_cor_01", [1, 127, 3]),
            "flag_mcd_20_ku": ("time_20_ku", np.int32([8] * 39 + [-(2**31)])),
        }
    )
    product.to_netcdf(path := tmp_path / "cs.nc", engine="h5netcdf")
    with pytest.warns(UserWarning, match="flags 1 echoes as degraded"):
        signals, labels = read_signals(path, label="surface")
    watts = counts * 0.75 * 2.0 ** np.array([-54, -56] * 20)[:, None]
    np.testing.assert_allclose(signals.column("y"), watts[:39].ravel(), rtol=1e-14)
    assert labels.fillna("").tolist() == ["lake"] * 7 + [""] * 20 + ["land"] * 12
    product.drop_vars("pwr_waveform_20_ku").to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="it has no echoes"):
        read_signals(path)
