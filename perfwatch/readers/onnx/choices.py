"""The scores behind the outputs that are an argmax or a threshold."""

from typing import Any, NamedTuple

_KEEP_ORDER = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_SQUASH = ("Softmax", "LogSoftmax", "Sigmoid")
_THRESHOLDS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")


class Choice(NamedTuple):
    tensors: tuple[str, ...]  # the scores; or the two sides of a comparison, the one for false first
    axis: int = -1  # of the classes
    sign: int = 1  # -1 where the least wins
    has_squashed_threshold: bool = False  # it applies after a sigmoid, and the scores are from before


def choices_of(graph: Any) -> dict[str, Choice]:
    """By output."""
    makers = {name: node for node in graph.node for name in node.output}

    def before(name: str, operators: tuple[str, ...]) -> str:
        while name in makers and makers[name].op_type in operators:
            name = makers[name].input[0]
        return name

    choices = {}
    for output in graph.output:
        node = makers.get(before(output.name, _KEEP_ORDER))
        if node and node.op_type in ("ArgMax", "ArgMin"):
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            sign = 1 if node.op_type == "ArgMax" else -1
            choices[output.name] = Choice((before(node.input[0], _SQUASH),), axis, sign)
        elif node and node.op_type in _THRESHOLDS:
            sign = 1 if node.op_type.startswith("Greater") else -1
            scores = before(node.input[0], ("Sigmoid",))
            is_squashed = scores != node.input[0]
            choices[output.name] = Choice(
                (node.input[1], scores), sign=sign, has_squashed_threshold=is_squashed
            )
    return choices
