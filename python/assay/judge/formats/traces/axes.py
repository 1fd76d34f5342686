"""The sizes of a definition's axes, and the shapes that follow from them."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from assay.judge.formats.traces.schema import ConstantAxis, Definition, DerivedAxis, TensorSpec
from assay.judge.job import BadCall

Sizes = dict[str, int]
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    # It overflows, where the power of integers would compute for ever.
    ast.Pow: math.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def _value(node: ast.expr, sizes: Sizes) -> Any:
    match node:
        case ast.Constant(value=int() | float()):
            return node.value
        case ast.Name() if node.id in sizes:
            return sizes[node.id]
        case ast.BinOp() if type(node.op) in OPERATORS:
            return OPERATORS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
        case ast.UnaryOp() if type(node.op) in OPERATORS:
            return OPERATORS[type(node.op)](_value(node.operand, sizes))
    raise ValueError(f"{ast.unparse(node)!r} is neither arithmetic nor a known axis")


def _derived(name: str, expression: str, sizes: Sizes) -> int:
    try:
        value = _value(ast.parse(expression.strip(), mode="eval").body, sizes)
        if value < 0 or value != int(value):
            raise ValueError(f"{value} is no size")
    except (SyntaxError, ValueError, ArithmeticError) as error:
        raise BadCall(f"the axis {name!r} = {expression!r} cannot be computed: {error}") from error
    return int(value)


def sizes_of(definition: Definition, given: Sizes) -> Sizes:
    """Of every axis. Those that are given stay as they are."""
    sizes = {name: axis.value for name, axis in definition.axes.items() if isinstance(axis, ConstantAxis)} | given
    for name, axis in definition.axes.items():
        if name not in sizes:
            if not isinstance(axis, DerivedAxis):
                raise BadCall(f"the axis {name!r} is given no size")
            sizes[name] = _derived(name, axis.expression, sizes)
    return sizes


def shape_of(spec: TensorSpec, sizes: Sizes) -> tuple[int, ...]:
    return tuple(int(axis) if axis.isdecimal() else sizes[axis] for axis in spec.shape or ())
