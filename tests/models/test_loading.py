import io
import pickle
import warnings
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from assay.schemas.limits import Limits
from assay_engine.errors import InputError
from assay_engine.models.loading import import_model, load_model
from assay_engine.models.network.operators.call import TRANSLATIONS
from assay_engine.models.onnx_file import read_model
from tests.models.models import build, run_each, saved

LINEAR = {"w": (6, 3), "b": (3,)}


def names(model):
    return " ".join(node.layer.name for node in model.network.nodes[1:])


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class MaxMin(nn.Module):
    def forward(self, x):
        first, second = x.chunk(2, dim=1)
        return torch.cat([torch.maximum(first, second), torch.minimum(first, second)], dim=1)


@pytest.mark.parametrize(
    "export",
    [{}, {"dynamo": False, "opset_version": 9}, {"dynamo": False, "opset_version": 17}],
    ids=["default", "opset 9", "opset 17"],
)
def test_torch_export(tmp_path, export):
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), MaxMin(), nn.Conv2d(8, 8, 3), nn.GELU()),
        *(nn.Conv2d(8, 8, 1), nn.Softplus(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 40)),
        *(nn.SiLU(), nn.Dropout(), nn.Linear(40, 4), nn.LogSoftmax(1)),
    )
    x = torch.randn(6, 3, 8, 8)
    module(x)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (x[:1],), tmp_path / "net.onnx", verbose=False, **export)
    files = {f"export/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    assert len(files) == (1 if export else 2)
    model = load_model(saved(tmp_path, zipped(files), "net.zip"), Limits())
    assert names(model) == "Conv GroupSort Conv gelu Conv softplus AvgPool Dense silu Dense"
    torch.testing.assert_close(model.network(x.double()).float(), module[:-1](x))


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"], [3, 5, 8]])
@pytest.mark.parametrize("kind", ["mlp", "logistic"])
def test_scikit_learn_export(kind, labels):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.default_rng(0).normal(5, 3, (90, 4)).astype(np.float32)
    y = np.array(labels)[x[:, : len(labels)].argmax(1)]
    estimator = (
        LogisticRegression() if kind == "logistic" else MLPClassifier((8,), solver="lbfgs", random_state=0)
    )
    pipeline = make_pipeline(StandardScaler(), estimator).fit(x, y)
    model = import_model(to_onnx(pipeline, x[:1]), Limits())
    assert names(model) == ("Dense" if kind == "logistic" else "Dense relu Dense")
    listed = np.array(model.class_names or ("0", "1"))
    for predicted in (model.runner(x)[0], model.network(torch.tensor(x).double()).argmax(1)):
        assert listed[predicted].tolist() == pipeline.predict(x).astype(str).tolist()


@pytest.mark.parametrize(
    ("tail", "layers", "final_relu"),
    [
        ("y = Softmax(z)", "Dense", False),
        ("p = Softmax(z) y = Log(p)", "Dense", False),
        ("r = Relu(z) y = LogSoftmax(r)", "Dense", True),
        ("y = Sigmoid(z)", "Dense sigmoid", False),
        ("y = Log(z)", "Dense Log", False),
        ("r = Reshape(z, to) p = Softmax(r) y = Flatten<axis=0>(p)", "Dense Softmax Reshape", False),
    ],
)
def test_only_what_keeps_the_class_is_stripped(tail, layers, final_relu):
    model = import_model(build(f"z = MatMul(x, w) {tail}", (1, 6), w=(6, 4), to=[2, 2]), Limits())
    assert (names(model), model.network.final_relu) == (layers, final_relu)


@pytest.mark.parametrize(
    ("tail", "stated", "threshold"),
    [
        ("Identity", "logit", 0),
        ("Identity", "probability", 0.5),
        ("Sigmoid", None, 0.5),
        ("Relu", "logit", 0),
    ],
)
def test_single_score(tail, stated, threshold):
    proto = build(f"z = MatMul(x, w) y = {tail}(z)", (1, 6), w=(6, 1))
    x = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    expected = run_each(proto, x)[:, 0] > threshold
    model = import_model(proto, Limits(), single_output=stated)
    assert names(model) == "Dense"
    assert (model.runner(x)[0] == expected).all()
    assert (model.network(torch.tensor(x).double()).argmax(1).numpy() == expected).all()


@pytest.mark.parametrize(
    ("shape", "body", "to"),
    [
        ((4, 2, 3), "f = Reshape(x, to) y = Gemm(f, w, b)", [4, 6]),
        ((4, 2, 3), "r = Reshape(x, to) f = Squeeze(r) y = Gemm(f, w, b)", [1, 4, 6]),
        ((6,), "f = Reshape(x, to) y = Gemm(f, w, b)", [1, 6]),
        (("N", "H", 3), "f = Flatten(x) y = Gemm(f, w, b)", [0]),
    ],
    ids=["fixed batch", "batch in a later axis", "no batch", "open size"],
)
def test_batches(shape, body, to):
    weights = np.random.default_rng(0).normal(size=(6, 3))
    model = import_model(build(body, shape, w=weights, b=np.zeros(3), to=to), Limits(), (2, 3))
    x = np.random.default_rng(1).normal(size=(7, 6))
    np.testing.assert_allclose(model.network(torch.tensor(x)), x @ weights, atol=1e-5)
    np.testing.assert_allclose(model.runner(x)[1], x @ weights, atol=1e-5)


def test_old_opset():
    proto = build("y = Gemm<broadcast=1>(x, w, b)", (1, 6), opset=6, w=np.eye(6), b=np.ones(6))
    assert import_model(proto, Limits()).network(torch.zeros(1, 6).double()).tolist() == [[1] * 6]


def external(location, place):
    """A model whose weights, in one of the places that can hold a tensor, are said to be at `location`."""
    weights = "<value = float[6,3] {0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}>()"
    body = {
        "initializer": "",
        "attribute": f"w = Constant{weights}",
        "subgraph": f"w = If<then_branch = a () => (float[6,3] p) {{ p = Constant{weights} }}, "
        f"else_branch = b () => (float[6,3] q) {{ q = Constant{weights} }}>(yes)",
    }[place]
    proto = build(f"{body} y = MatMul(x, w)", (1, 6), **({"yes": True} if body else {"w": (6, 3)}))
    holder = proto.graph.node[0]
    holder = holder.attribute[0].g.node[0] if place == "subgraph" else holder
    tensor = holder.attribute[0].t if body else proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return proto


@pytest.mark.parametrize("place", ["initializer", "attribute", "subgraph"])
def test_external_data_comes_only_from_the_upload(tmp_path, monkeypatch, place):
    weights = np.arange(18, dtype=np.float32)
    (tmp_path / "weights.bin").write_bytes(weights.tobytes())
    monkeypatch.chdir(tmp_path)
    for location in ("weights.bin", str(tmp_path / "weights.bin"), f"../{tmp_path.name}/weights.bin"):
        content = external(location, place).SerializeToString()
        for upload in (content, zipped({"m.onnx": content})):
            with pytest.raises(InputError, match=r"separate file, weights\.bin, which was not uploaded"):
                load_model(saved(tmp_path, upload), Limits())
    both = {"m.onnx": external("weights.bin", place).SerializeToString(), "weights.bin": (-weights).tobytes()}
    network = load_model(saved(tmp_path, zipped(both)), Limits()).network
    assert network(torch.eye(6).double()).flatten().tolist() == (-weights).tolist()


def linear(body="y = Gemm(x, w, b)", shape=(1, 6), **changes):
    return build(body, shape, **LINEAR | changes)


REFUSED = {
    "not an ONNX model": b"label,x\n1,2\n",
    "or is cut short": linear().SerializeToString()[:60],
    "is a pickle": pickle.dumps({"weights": [1.0]}),
    "no .onnx file": zipped({"config.json": "{}"}),
    "2 .onnx files": zipped({"a.onnx": "", "b.onnx": ""}),
    "operator Hardmax, which is not supported": linear("y = Hardmax(x)"),
    "not standard ONNX": linear("y = com.example.Gemm(x, w)"),
    "do not fit": linear(w=(5, 3)),
    "NaN or infinity": linear(b=[0.0, np.nan, 1.0]),
    "RandomNormal": linear("r = RandomNormal<shape=[1,6]>() y = Add(x, r)"),
    "training mode": linear("y = Dropout(x, half, yes)", half=0.5, yes=True),
    "mix the examples": linear("m = ReduceMean(x, axes) y = Sub(x, m)", ("N", 6), axes=[0]),
    "not floating-point": build("y = Cast<to=1>(x)", (1, 6), kind="uint8", outputs="float[1,6] y"),
    "can be followed": linear("z = MatMul(x, w) y = Cast<to=7>(z)", outputs="int64[1,1] y", w=(6, 1)),
    "2 outputs": build("y = Relu(x) z = Tanh(x)", (1, 6), outputs="float[1,6] y, float[1,6] z"),
    "--single-output logit": linear("y = MatMul(x, w)", w=(6, 1)),
    "do not depend on its input": linear("y = Identity(w)"),
    "nothing gives": linear("y = Add(x, z) z = Relu(y)"),
    "TENSOR_ELEMENTS": linear("k = ConstantOfShape(huge) y = Add(x, k)", huge=[2**20, 2**20, 6]),
    "elements in one of the model's tensors": linear("y = Tile(x, huge)", huge=[2**20, 2**20]),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_refusal_names_the_cause(tmp_path, message, content):
    with pytest.raises(InputError, match=message):
        load_model(saved(tmp_path, content), Limits())


def test_node_limit(tmp_path):
    with pytest.raises(InputError, match="GRAPH_NODES"):
        load_model(saved(tmp_path, linear("r = Relu(x) y = Gemm(r, w, b)")), Limits(graph_nodes=1))


def test_a_misread_layer_is_caught(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "Tanh", TRANSLATIONS["Identity"])
    with pytest.raises(InputError, match="differ from onnxruntime's"):
        import_model(linear("t = Tanh(x) y = Gemm(t, w, b)"), Limits())


def test_node_metadata_is_dropped(tmp_path):
    proto = linear()
    proto.graph.node[0].doc_string = "/home/author/train.py"
    proto.graph.node[0].metadata_props.add(key="stack_trace", value="/home/author/train.py")
    assert b"author" not in read_model(saved(tmp_path, proto), Limits()).SerializeToString()


@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_damaged_files_are_refused_or_load(tmp_path):
    body = (
        "c = Conv<pads=[1,1,1,1], strides=[1,1]>(x, k) n = BatchNormalization(c, v, v, v, v) r = Relu(n) "
        "p = MaxPool<kernel_shape=[2,2]>(r) f = Reshape(p, to) z = Gemm<transB=1>(f, w) "
        "y = Softmax<axis=1>(z)"
    )
    whole = build(body, (1, 1, 3, 3), k=(1, 1, 3, 3), v=[1.0], to=[1, 4], w=(2, 4)).SerializeToString()
    random, refused = np.random.default_rng(0), 0
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.choice([0, 1, 2, 7, 127, 255, random.integers(256)])
        try:
            load_model(saved(tmp_path, bytes(damaged)), Limits(tensor_elements=10_000))
        except InputError:
            refused += 1
    assert 100 < refused < 400
