"""Turn a network's PyTorch code into its list of steps.

A network takes part by naming the method to follow, as in `steps_from = "forward"`. That method may use
convolutions along the rows, dense layers, batch normalisation after either, and `steps.OPERATIONS`.
"""

from typing import Any

from torch import fx, nn

from felsight.learning.steps import INPUT, OPERATIONS, VIEWS, Layer, Operation, StepList

# These matter only to training.
_IGNORED = {"detach", "float", "Identity"}
# The only forms of these two that a step has.
_KEYWORDS = {"cat": {"dim": 1}, "mean": {"dim": (1, 2, 3), "keepdim": True}}


def _named(arguments: Any, names: dict[fx.Node, str]) -> tuple[Any, ...]:
    """Return the arguments as one flat tuple, with names for nodes."""
    if isinstance(arguments, tuple | list):
        return tuple(item for argument in arguments for item in _named(argument, names))
    return (names[arguments] if isinstance(arguments, fx.Node) else arguments,)


class _Recorder:
    """This turns a traced graph's nodes into steps, and folds into each layer what directly follows it."""

    def __init__(self, network: nn.Module, graph: fx.Graph) -> None:
        self._network = network
        self._order = {node: place for place, node in enumerate(graph.nodes)}
        self._names: dict[fx.Node, str] = {}
        self.steps: list[Layer | Operation] = []

    def _kind(self, node: fx.Node) -> str:
        if node.op == "call_module":
            return type(self._network.get_submodule(str(node.target))).__name__
        return getattr(node.target, "__name__", str(node.target))

    def _shares_memory(self, node: fx.Node) -> bool:
        return self._kind(node) in {*VIEWS, *_IGNORED, "Flatten"}

    def _is_read_after(self, value: fx.Node, node: fx.Node) -> bool:
        """Tell whether anything later than `node` reads `value`, or another view of the same memory."""
        while self._shares_memory(value):
            value = value.all_input_nodes[0]
        views = [value]
        for view in views:
            for user in view.users:
                if self._shares_memory(user) and user.all_input_nodes[0] is view:
                    views.append(user)
                elif self._order[user] > self._order[node] and not self._shares_memory(user):
                    return True
        return False

    def _open_layer(self, value: Any) -> Layer | None:
        """Return the latest step, if it is an unrectified layer that gave `value` to one reader."""
        layer = self.steps[-1] if self.steps else None
        if not isinstance(value, fx.Node) or not isinstance(layer, Layer) or layer.rectify:
            return None
        holders = [node for node, name in self._names.items() if name == layer.result]
        has_one_reader = all(len(holder.users) == 1 for holder in holders)
        return layer if value in holders and has_one_reader else None

    def _folded(self, node: fx.Node, kind: str) -> Layer | None:
        """Return the latest layer with this node folded in, where that can be done."""
        if kind == "add" and (layer := self._open_layer(node.args[1])) and not layer.onto:
            other = node.args[0]
            if isinstance(other, fx.Node) and not self._is_read_after(other, node):
                return layer.model_copy(update={"onto": self._names[other]})
        layer = self._open_layer(node.args[0])
        if layer and kind in ("relu", "ReLU"):
            return layer.model_copy(update={"rectify": True})
        if layer and kind.startswith("BatchNorm") and not (layer.onto or layer.norm):
            norm = self._network.get_submodule(str(node.target))
            return layer.model_copy(update={"norm": node.target, "norm_epsilon": norm.eps})
        return None

    def _module_layer(self, node: fx.Node, source: str) -> Layer:
        module: Any = self._network.get_submodule(str(node.target))
        stride, padding = getattr(module, "stride", (1, 1)), getattr(module, "padding", (0, 0))
        if (stride[1], padding[1]) != (1, 0) or getattr(module, "dilation", (1, 1)) != (1, 1):
            raise NotImplementedError(f"{node.target} is no plain convolution along the rows")
        return Layer(
            result=f"#{len(self.steps)}",
            source=source,
            weight=f"{node.target}.weight",
            bias=None if module.bias is None else f"{node.target}.bias",
            stride=stride[0],
            padding=padding[0],
        )

    def _step(self, node: fx.Node, kind: str) -> Layer | Operation:
        result, arguments = f"#{len(self.steps)}", _named(node.args, self._names)
        if kind in ("Conv2d", "Linear"):
            return self._module_layer(node, arguments[0])
        if kind == "linear":
            source, weight, bias = arguments
            return Layer(result=result, source=source, weight=weight, bias=bias)
        if kind == "Flatten":
            return Operation(result=result, operation="flatten", arguments=(*arguments, 1))
        if kind in ("relu", "ReLU"):
            return Operation(result=result, operation="clamp_min", arguments=(*arguments, 0))
        if kind not in OPERATIONS or node.kwargs != _KEYWORDS.get(kind, {}):
            raise NotImplementedError(f"no step does {node.format_node()}")
        return Operation(result=result, operation=kind, arguments=arguments)

    def record(self, node: fx.Node) -> None:
        kind = self._kind(node)
        if node.op in ("placeholder", "get_attr"):
            self._names[node] = str(node.target) if self._names else INPUT
        elif kind in _IGNORED:
            self._names[node] = self._names[node.all_input_nodes[0]]
        elif node.op != "output":
            if folded := self._folded(node, kind):
                self.steps[-1] = folded
            else:
                self.steps.append(self._step(node, kind))
            self._names[node] = self.steps[-1].result


def to_steps(network: nn.Module) -> StepList:
    tracer = fx.Tracer()
    tracer.traced_func_name = str(network.steps_from)
    graph = tracer.trace(network.eval())
    recorder = _Recorder(network, graph)
    for node in graph.nodes:
        recorder.record(node)
    return StepList(steps=tuple(recorder.steps))
