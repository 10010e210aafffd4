import numpy as np
import pandas as pd
import pytest

from assay.schemas.training import AolOptions
from assay_engine.errors import InputError
from assay_engine.job import Context
from assay_engine.training import data
from tests.training.samples import arrays, table

X, Y = np.arange(24, dtype=np.float32).reshape(6, 4), np.arange(6) % 2


def split_of(train, test=None, seed=0):
    return data.read_split(train, test, AolOptions(), Context(train.path.parent, seed=seed))


def test_a_split_is_disjoint_stratified_and_seeded(tmp_path):
    y = np.repeat([0, 1, 2, 4], [100, 50, 2, 1])
    file = arrays(tmp_path, np.arange(len(y), dtype=np.float32)[:, None], y)
    split = split_of(file)
    assert np.bincount(split.test.y).tolist() == [20, 10, 1]
    assert sorted([*split.train.x.ravel(), *split.test.x.ravel()]) == list(range(len(y)))
    assert split.test.x.ravel().tolist() == split.held_out_rows.tolist()
    assert split.classes == 5
    assert split_of(file).held_out_rows.tolist() == split.held_out_rows.tolist()
    assert split_of(file, seed=1).held_out_rows.tolist() != split.held_out_rows.tolist()


def test_much_data_holds_out_no_more_than_it_needs(tmp_path):
    split = split_of(arrays(tmp_path, np.zeros((200_000, 1), np.uint8), np.arange(200_000) % 2))
    assert len(split.test.y) == 10_000


@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        ((5, 7), (1, 5, 7)),
        ((5, 7, 3), (3, 5, 7)),
        ((3, 5, 7), (3, 5, 7)),
        ((5, 7, 1), (1, 5, 7)),
        ((2, 2, 2, 2), (16,)),
    ],
)
def test_images_become_channels_first(tmp_path, stored, shape):
    assert split_of(arrays(tmp_path, np.zeros((6, *stored), np.uint8), Y)).shape == shape


def test_a_test_table_is_matched_by_column_and_class_name(tmp_path):
    train = table(tmp_path, pd.DataFrame({"a": [1, 2], "b": [3, 4], "label": ["cat", "dog"]}))
    test = table(tmp_path, pd.DataFrame({"label": ["dog"], "B": [6], "a": [5]}), "test.csv")
    split = split_of(train, test)
    assert (split.test.x.tolist(), split.test.y.tolist()) == ([[5, 6]], [1])
    with pytest.raises(InputError, match=r"lacks .*b"):
        split_of(train, table(tmp_path, pd.DataFrame({"label": ["dog"], "a": [5]}), "short.csv"))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:, :3], Y, "have shape"),
        (X.astype(np.uint8), Y, "save both the same way"),
        (X, Y + 1, "has the label 2"),
        (X, np.array(["a", "b"])[Y], "names its classes"),
    ],
)
def test_test_data_that_does_not_fit_is_refused(tmp_path, x, y, message):
    with pytest.raises(InputError, match=message):
        split_of(arrays(tmp_path, X, Y), arrays(tmp_path, x, y, "test.npz"))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [(X, Y * 0, "only one class"), (X, np.arange(6), "none can be held"), (X * 0, Y, "all the same")],
)
def test_data_with_nothing_to_learn_is_refused(tmp_path, x, y, message):
    with pytest.raises(InputError, match=message):
        data.statistics(split_of(arrays(tmp_path, x, y)))


def test_test_examples_that_were_trained_on_are_counted(tmp_path):
    test = arrays(tmp_path, np.concatenate([X[:2], X[2:] + 0.5]), Y, "test.npz")
    assert split_of(arrays(tmp_path, X, Y), test).notes == (
        "2 of the 6 test examples are also in the training data.",
    )


def test_copies_stay_on_one_side_and_are_tested_once(tmp_path):
    x = np.random.default_rng(0).random((100, 4), np.float32)
    split = split_of(arrays(tmp_path, np.tile(x, (3, 1)), np.arange(300) % 2))
    assert (len(split.train.y), len(split.test.y)) == (240, 20)
    assert not set(split.train.x[:, 0]) & set(split.test.x[:, 0])


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (["19.5", "30.5"], ["19.5%", "40.5%"], "--percent"),
        (["$19.50", "$30.50"], ["€19.50", "€40.50"], "one unit"),
        (["1.234,5", "2.500"], ["2.500", "3.100"], "--decimal"),
    ],
)
def test_a_test_table_in_another_notation_is_refused(tmp_path, train, test, message):
    train, test = (
        table(tmp_path, pd.DataFrame({"a": values, "label": [0, 1]}), name)
        for values, name in ((train, "train.csv"), (test, "test.csv"))
    )
    with pytest.raises(InputError, match=message):
        split_of(train, test)
