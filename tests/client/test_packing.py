import io
import os
import threading
import zipfile

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from assay._data import write_data
from assay._packing import pack_data, pack_model
from assay._sidecars import find_sidecars
from assay.errors import InputError


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_folder_packs_to_the_same_bytes_whenever_and_in_whatever_order_it_was_written(tmp_path, scratch):
    files = {"cat/1.png": b"1", "cat/2.png": b"2", "dög/1.png": b"3"}
    first = write(tmp_path / "first", files)
    second = write(tmp_path / "second", dict(reversed(files.items())) | {".env": b"KEY", ".git/HEAD": b""})
    os.utime(second / "cat/1.png", (0, 0))
    (second / "cat/2.png").chmod(0o700)
    assert pack_data(first, scratch).read_bytes() == pack_data(second, scratch).read_bytes()
    assert members(pack_data(second, scratch)) == files


def test_links_are_followed_but_no_file_is_silently_lost(tmp_path, scratch):
    write(tmp_path, {"cache/a.csv": b"a", "data/b.csv": b"b"})
    (tmp_path / "data/linked").symlink_to(tmp_path / "cache")
    assert members(pack_data(tmp_path / "data", scratch)) == {"b.csv": b"b", "linked/a.csv": b"a"}
    (tmp_path / "cache/loop").symlink_to(tmp_path / "data")
    with pytest.raises(InputError, match="above itself"):
        pack_data(tmp_path / "data", scratch)
    (tmp_path / "cache/loop").unlink()
    for target in ("gone", "c.csv"):
        (tmp_path / "data/c.csv").symlink_to(target)
        with pytest.raises(InputError, match=r"c\.csv is a broken link"):
            pack_data(tmp_path / "data", scratch)
        (tmp_path / "data/c.csv").unlink()


def test_a_pipe_is_read_once(tmp_path, scratch):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[b"a,b"]).start()
    assert pack_data(tmp_path / "pipe", scratch).read_bytes() == b"a,b"


def external(location):
    tensor = numpy_helper.from_array(np.ones(4, np.float32), "weight")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


def save_model(path, initializers=(), nodes=(), functions=()):
    model = helper.make_model(helper.make_graph(nodes, "graph", [], [], initializers), functions=functions)
    write(path.parent, {path.name: model.SerializeToString()})
    return path


def test_sidecars_are_found_wherever_a_tensor_can_be(tmp_path, scratch):
    def constant(location):
        return helper.make_node("Constant", [], ["c"], value=external(location))

    branch = helper.make_graph([], "branch", [], [], [external("weights/branch.bin")])
    nodes = [constant("constant.bin"), helper.make_node("If", ["c"], [], then_branch=branch)]
    function = helper.make_function("domain", "f", [], [], [constant("function.bin")], [])
    model = save_model(tmp_path / "m.onnx", [external("./m.onnx.data")], nodes, [function])
    sidecars = dict.fromkeys(["m.onnx.data", "constant.bin", "weights/branch.bin", "function.bin"], b"w")
    write(tmp_path, sidecars | {"other.onnx.data": b"not ours"})
    assert members(pack_model(model, scratch)) == sidecars | {"m.onnx": model.read_bytes()}


@pytest.mark.parametrize("location", ["../secret", "{folder}/secret", "link", "up/secret", "..\\secret"])
def test_a_model_cannot_take_along_a_file_from_outside_its_folder(tmp_path, location):
    write(tmp_path, {"secret": b"secret"})
    model = save_model(tmp_path / "model/m.onnx", [external(location.format(folder=tmp_path))])
    (tmp_path / "model/link").symlink_to(tmp_path / "secret")
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside its folder"):
        find_sidecars(model)


def test_a_model_in_a_cache_of_links_has_its_sidecar(tmp_path):
    save_model(tmp_path / "blobs/1", [external("m.data")])
    write(tmp_path, {"blobs/2": b"weights", "snapshot/README": b""})
    (tmp_path / "snapshot/m.onnx").symlink_to(tmp_path / "blobs/1")
    (tmp_path / "snapshot/m.data").symlink_to(tmp_path / "blobs/2")
    assert find_sidecars(tmp_path / "snapshot/m.onnx")["m.data"].read_bytes() == b"weights"


def test_a_missing_sidecar_is_named(tmp_path):
    with pytest.raises(InputError, match=r"'m\.onnx\.data', which is missing"):
        find_sidecars(save_model(tmp_path / "m.onnx", [external("m.onnx.data")]))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(content=st.binary(max_size=64))
def test_what_is_not_a_model_is_left_for_the_service_to_name(tmp_path_factory, content):
    path = write(tmp_path_factory.getbasetemp(), {"junk.onnx": content}) / "junk.onnx"
    assert find_sidecars(path) == {}


def test_arrays_of_any_library_give_the_same_file(scratch):
    x, y = np.arange(12, dtype=np.float32).reshape(4, 3), np.array([0, 1, 1, 0])
    forms = [(x, y), {"y": y, "x": x}, (torch.tensor(x, requires_grad=True), y.tolist()), [x, pd.Series(y)]]
    (content,) = {write_data(form, scratch).read_bytes() for form in forms}
    stored = np.load(io.BytesIO(content))
    assert (stored["x"].tolist(), stored["y"].tolist()) == (x.tolist(), y.tolist())


def test_text_labels_are_not_pickled(scratch):
    path = write_data((np.zeros((2, 1)), pd.Series(["cat", "dog"])), scratch)
    assert np.load(path, allow_pickle=False)["y"].tolist() == ["cat", "dog"]


def test_a_dataframe_keeps_its_values_and_is_not_changed(scratch):
    frame = pd.DataFrame(
        {"zip": ["01234", "NA", None], 7: [1, "one", 2.5], "age": pd.cut([20, 30, 50], [0, 25, 99])},
        index=pd.Index([5, 6, 7], name="person"),
    )
    before = frame.copy()
    assert pd.read_parquet(write_data(frame, scratch)).fillna("?").to_dict("list") == {
        "person": [5, 6, 7],
        "zip": ["01234", "NA", "?"],
        "7": ["1", "one", "2.5"],
        "age": ["(0, 25]", "(25, 99]", "(25, 99]"],
    }
    pd.testing.assert_frame_equal(frame, before)


def test_sources_are_named_by_their_keys(tmp_path, scratch):
    write(tmp_path, {"export.v2.csv.gz": b"table"})
    sources = {
        "x": pd.DataFrame({"a": [1]}),
        "y": (np.zeros((1, 2)), [0]),
        2024: tmp_path / "export.v2.csv.gz",
    }
    assert list(members(write_data(sources, scratch))) == ["2024.csv.gz", "x.parquet", "y.npz"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros(3), "pair of arrays"),
        ({}, "empty"),
        ({"a/b": pd.DataFrame()}, "cannot be 'a/b'"),
        ({1: pd.DataFrame(), "1": pd.DataFrame()}, "same name"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "two columns"),
        (([[1, 2], [3]], [0, 1]), "x is not an array"),
    ],
)
def test_what_cannot_be_sent_says_why(scratch, data, message):
    with pytest.raises(InputError, match=message):
        write_data(data, scratch)


def test_an_empty_class_folder_is_kept(tmp_path, scratch):
    write(tmp_path, {"data/cat/1.png": b"1", "data/dog/.gitkeep": b"", "bare/cat/.gitkeep": b""})
    assert members(pack_data(tmp_path / "data", scratch)) == {"cat/1.png": b"1", "dog/": b""}
    with pytest.raises(InputError, match="holds no files"):
        pack_data(tmp_path / "bare", scratch)


@pytest.mark.parametrize("x", [np.uint8([[255]]), np.int64([[2**60 + 1]]), np.float64([[0.1]])])
def test_arrays_keep_their_type_and_values(scratch, x):
    for form in (x, torch.from_numpy(x), pd.DataFrame(x)):
        stored = np.load(write_data((form, [0]), scratch))["x"]
        assert (stored.dtype, stored.tolist()) == (x.dtype, x.tolist())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[2**60 + 1, 0.5]], "Subtract an offset"),
        (np.array([[2**60 + 1]], object), "Subtract an offset"),
        (pd.DataFrame({"time": [2**60 + 1], "share": [0.5]}), "Subtract an offset"),
        (np.ma.masked_equal([[1, -999]], -999), "masked"),
    ],
)
def test_arrays_that_would_lose_something_are_refused(scratch, x, message):
    with pytest.raises(InputError, match=message):
        write_data((x, [0]), scratch)
