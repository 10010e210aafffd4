import pytest

from assay._order import Order
from assay.errors import InputError
from assay.schemas.robustness import RobustnessRequest

INPUTS = {"model": "model_0123456789ab", "data": "dataset_0123456789ab"}


def test_a_file_of_classes_is_read_by_the_client(tmp_path):
    (file := tmp_path / "classes.txt").write_bytes("\ufeffgreat tit\r\n007\r\n\r\n".encode())
    assert Order(RobustnessRequest, INPUTS, {"classes_file": file}).checked().classes == ["great tit", "007"]
    with pytest.raises(InputError, match="not both"):
        Order(RobustnessRequest, INPUTS, {"classes_file": file, "classes": ["a"]})
    file.write_text("a\n\nb\n")
    with pytest.raises(InputError, match="one class on each line"):
        Order(RobustnessRequest, INPUTS, {"classes_file": file})
