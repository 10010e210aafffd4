"""One ONNX node with its operands, and the table of translations."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from assay_engine.errors import InputError
from assay_engine.models.network.layers import Opaque
from assay_engine.models.network.tracing import Array, Builder, Traced, Value, example_shape, tensor
from assay_engine.models.onnx_file import open_session, run_session

# Shape inference reads the values only of operands that describe shapes, which are short.
SHAPE_OPERAND_SIZE = 64
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
INTEGER_TYPES = (
    TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64,
    TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64,
)  # fmt: skip
# onnxruntime returns no others, or only their raw bytes. UNDEFINED is a type that was not inferred.
ARRAY_TYPES = (*FLOAT_TYPES[:3], *INTEGER_TYPES, TensorProto.BOOL, TensorProto.STRING, TensorProto.UNDEFINED)


def check_type(element_type: int, supported: Collection[int]) -> None:
    if element_type not in supported:
        raise ValueError(f"it gives values of type {TensorProto.DataType.Name(element_type)}")


@dataclass(frozen=True)
class Call:
    node: onnx.NodeProto
    operands: list[Value | None]
    opsets: dict[str, int]
    builder: Builder
    batch: int
    """The batch size that the file fixes, or 1."""
    makers: Mapping[str, "Call"]
    """The node that made each earlier value."""

    @property
    def op(self) -> str:
        return str(self.node.op_type)

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {entry.name: helper.get_attribute_value(entry) for entry in self.node.attribute}
        return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    @property
    def x(self) -> Traced:
        """The first operand, for an operator whose others must be constants."""
        first, *rest = self.operands
        if not isinstance(first, Traced) or any(isinstance(operand, Traced) for operand in rest):
            raise ValueError("only its first operand may depend on the input")
        return first

    @property
    def given(self) -> list[Value]:
        return [operand for operand in self.operands if operand is not None]

    def constant(self, position: int, default: Any = None) -> Any:
        """An optional constant operand. Floats come as float64."""
        operand = self.operands[position] if position < len(self.operands) else None
        if isinstance(operand, Traced):
            raise ValueError(f"its operand {position + 1} may not depend on the input")
        if operand is None:
            return default
        return operand.astype(np.float64) if operand.dtype.kind == "f" else operand

    def evaluate(self, operands: Sequence[Array | None]) -> list[Any]:
        """This node's outputs on arrays, from onnxruntime, which implements every opset's rules."""
        feed = {f"in{place}": value for place, value in enumerate(operands) if value is not None}
        names = ["" if value is None else f"in{place}" for place, value in enumerate(operands)]
        outputs = [f"out{place}" for place in range(len(self.node.output))]
        node = helper.make_node(self.op, names, outputs, domain=self.node.domain)
        node.attribute.extend(self.node.attribute)
        small = {name: value for name, value in feed.items() if value.size <= SHAPE_OPERAND_SIZE}
        feed = {name: value for name, value in feed.items() if name not in small}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
                for name, value in feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(value, name) for name, value in small.items()],
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        model = onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10)
        )
        for output in (*model.graph.output, *model.graph.value_info):
            self.builder.check_size([dim.dim_value or 1 for dim in output.type.tensor_type.shape.dim])
            check_type(output.type.tensor_type.elem_type, ARRAY_TYPES)
        try:
            return run_session(open_session(model, threads=1), None, feed)
        except InputError as error:
            raise InputError(f"The model's {self.op[:80]} operator cannot be used. {error}") from error

    def opaque(
        self, function: Callable[..., Tensor], operands: Sequence[Value] | None = None, name: str = ""
    ) -> Traced:
        """A layer with no bound. `function` takes the operands as float tensors in their ONNX shapes."""
        operands = self.given if operands is None else operands
        traced = [operand for operand in operands if isinstance(operand, Traced)]
        shapes = [operand.shape for operand in traced]
        constants = [None if isinstance(operand, Traced) else tensor(operand) for operand in operands]
        converted: dict[tuple[torch.dtype, torch.device], list[Tensor | None]] = {}

        def one_example(*inputs: Tensor) -> Tensor:
            like, key = inputs[0], (inputs[0].dtype, inputs[0].device)
            if key not in converted:
                converted[key] = [c if c is None else c.to(like.device, like.dtype) for c in constants]
            shaped = (value.reshape(shape) for value, shape in zip(inputs, shapes, strict=True))
            return function(*(next(shaped) if c is None else c for c in converted[key])).to(like.dtype)

        zeros = [torch.zeros(1, math.prod(shape), dtype=torch.float64) for shape in shapes]
        layer = Opaque(name or self.op, torch.vmap(one_example))
        shape = tuple(layer.forward(*zeros).shape[1:])
        inputs = [self.builder.node(operand) for operand in traced]
        return Traced(self.builder.add(layer, inputs, example_shape(shape)), shape)


Translation = Callable[[Call], Value | Sequence[Value | None]]
TranslationT = TypeVar("TranslationT", bound=Translation)
TRANSLATIONS: dict[str, Translation] = {}


def operator(*names: str) -> Callable[[TranslationT], TranslationT]:
    """Register the translation of these operators, for nodes of which some operand depends on the input.

    The attributes that it reads are listed in `attributes.py`.
    """

    def register(translation: TranslationT) -> TranslationT:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register
