"""From a term to disjunctions of conjunctions of linear conditions, in exact arithmetic."""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import chain, pairwise, product
from typing import NamedTuple

from assay_engine.data.vnnlib.syntax import PropertyError, Term

MOST_CONDITIONS = 2**22
"""In a formula once it is multiplied out."""
_NUMBER = re.compile(r"[+-]?([0-9]{1,1100}\.?[0-9]{0,1100}|\.[0-9]{1,1100})([eE][+-]?[0-9]{1,3})?")
_MOST_BITS = 2**13
_LARGEST = Fraction(10**308)
_ONE = ""
"""The constant's key in a linear sum."""
_NEGATED = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}

_Sum = dict[str, Fraction]


class Condition(NamedTuple):
    """Σ weight·variable + offset ≤ 0, or < 0 if `strict`. No weight is 0."""

    weights: Mapping[str, Fraction]
    offset: Fraction
    strict: bool
    line: int


Formula = list[tuple[Condition, ...]]
"""True where all the conditions of any one entry are."""


def formula(term: Term, variables: Container[str], negated: bool = False) -> Formula:
    word, arguments = term.word, term.arguments
    if arguments is None and word in ("true", "false"):
        return [()] if (word == "true") != negated else []
    if word in ("and", "or") and arguments:
        parts = [formula(argument, variables, negated) for argument in arguments]
        return all_of(parts, term.line) if (word == "and") != negated else _any_of(parts)
    if word == "not" and arguments and len(arguments) == 1:
        return formula(arguments[0], variables, not negated)
    if word == "=>" and arguments and len(arguments) > 1:
        premises = [Term(term.line, "not", [argument]) for argument in arguments[:-1]]
        return formula(Term(term.line, "or", [*premises, arguments[-1]]), variables, negated)
    if word in ("=", *_NEGATED) and arguments and len(arguments) > 1:
        sums = [_linear(argument, variables) for argument in arguments]
        parts = [
            _comparison(_NEGATED[relation] if negated else relation, left, right, term.line)
            for left, right in pairwise(sums)
            for relation in (("<=", ">=") if word == "=" else (word,))
        ]
        return _any_of(parts) if negated else all_of(parts, term.line)
    raise PropertyError(
        term.line,
        f"{term.shown} is not a supported condition here, or has the wrong number of arguments. Use and, or, "
        "not, =>, and the comparisons <=, >=, <, > and =.",
    )


def all_of(parts: Sequence[Formula], line: int) -> Formula:
    size = math.prod(map(len, parts)) * sum(max(map(len, part), default=0) or 1 for part in parts)
    if size > MOST_CONDITIONS:
        raise PropertyError(
            line, f"multiplied out, this has more than {MOST_CONDITIONS:,} conditions. Split the property."
        )
    return [tuple(chain.from_iterable(choice)) for choice in product(*parts)]


def _any_of(parts: Iterable[Formula]) -> Formula:
    return list(chain.from_iterable(parts))


def _comparison(relation: str, left: _Sum, right: _Sum, line: int) -> Formula:
    weights = _difference(left, [right]) if relation[0] == "<" else _difference(right, [left])
    offset, strict = weights.pop(_ONE, Fraction()), "=" not in relation
    if not weights:
        return [()] if offset < 0 or (offset == 0 and not strict) else []
    if any(abs(value) > _LARGEST for value in (offset, *weights.values())):
        raise PropertyError(line, "a number is too large for floating point.")
    return [(Condition(weights, offset, strict, line),)]


def _linear(term: Term, variables: Container[str]) -> _Sum:
    if term.arguments is None:
        if term.word in variables:
            return {term.word: Fraction(1)}
        if _NUMBER.fullmatch(term.word):
            return {_ONE: Fraction(term.word)}
        if term.word[:1] == "-" and term.word[1:] in variables:
            return {term.word[1:]: Fraction(-1)}
        raise PropertyError(term.line, f"{term.shown} is neither a declared variable nor a finite number.")
    if term.word not in ("+", "-", "*", "/") or len(term.arguments) < 1 + (term.word == "/"):
        raise PropertyError(
            term.line, f"{term.shown} is not supported in a sum, or lacks an argument. Use +, -, * and /."
        )
    first, *rest = (_linear(argument, variables) for argument in term.arguments)
    if term.word == "+":
        return _difference(first, [_difference({}, rest)])
    if term.word == "-":
        return _difference(first, rest) if rest else _difference({}, [first])
    for factor in rest:
        first = _product(first, factor, term)
    return first


def _difference(first: _Sum, rest: Iterable[_Sum]) -> _Sum:
    total = dict(first)
    for part in rest:
        for name, weight in part.items():
            total[name] = total[name] - weight if name in total else -weight
    return {name: weight for name, weight in total.items() if weight}


def _product(left: _Sum, right: _Sum, term: Term) -> _Sum:
    if term.word == "*" and right.keys() - {_ONE}:
        left, right = right, left
    if right.keys() - {_ONE}:
        raise PropertyError(term.line, "this is not linear: a variable may only be scaled by a number.")
    factor = right.get(_ONE, Fraction())
    if term.word == "/" and not factor:
        raise PropertyError(term.line, "this divides by zero.")
    scaled = {name: weight * factor if term.word == "*" else weight / factor for name, weight in left.items()}
    if any(max(map(int.bit_length, weight.as_integer_ratio())) > _MOST_BITS for weight in scaled.values()):
        raise PropertyError(term.line, "this product has too many digits.")
    return scaled
