"""Recurrent layers over whole sequences, and cells that take one step."""

from __future__ import annotations

from typing import Any

import backlit
from backlit import Tensor
from backlit.nn import functional as F
from backlit.nn._warnings import warn
from backlit.nn.utils.rnn import PackedSequence

from ._recurrence import CELLS, State, Weights
from ._weights import fill_by_fan, unfilled
from .module import Module, joined, settings

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")  # as in `Weights`


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity {nonlinearity!r}; it can be 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


def _initial_state(hx: Any, shapes: list[tuple[int, ...]], like: Tensor) -> State:
    """`hx`, checked against the shapes of the state's parts; zeros if it is `None`."""
    if hx is None:
        return tuple(like.new_zeros(shape) for shape in shapes)
    state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
    if len(state) != len(shapes):
        wanted = "a pair (hidden, cell)" if len(shapes) == 2 else "one tensor"
        raise RuntimeError(f"the initial state must be {wanted}, but {len(state)} were given")
    for i, (part, shape) in enumerate(zip(state, shapes, strict=True)):
        if part.shape != shape:
            name = f"hidden[{i}]" if len(shapes) == 2 else "hidden"
            raise RuntimeError(f"Expected {name} size {shape}, got {list(part.shape)}")
    return state


def _check_input(layer: Any, input: Tensor, dims: int) -> None:
    if input.ndim not in (dims - 1, dims):
        raise ValueError(
            f"{type(layer).__name__}: Expected input to be {dims - 1}D or {dims}D, "
            f"got {input.ndim}D instead"
        )
    if input.shape[-1] != layer.input_size:
        raise RuntimeError(
            "input.size(-1) must be equal to input_size. "
            f"Expected {layer.input_size}, got {input.shape[-1]}"
        )


class RNNBase(Module):
    """Stacked recurrent layers of the kind `mode`.

    The input is (time, batch, features), or (batch, time, features) if `batch_first`, or has no
    batch dimension, or is a `PackedSequence`. States are (layers * directions, batch, size).
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        self._check_settings()

        gates, emitted = CELLS[mode].gates * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            width = emitted * (1 + bidirectional) if layer else input_size
            shapes = (gates, width), (gates, emitted), gates, gates, (proj_size, hidden_size)
            wanted = True, True, bias, bias, proj_size > 0
            for suffix in self._suffixes(layer):
                self._all_weights.append([])
                for name, shape, present in zip(_WEIGHT_NAMES, shapes, wanted, strict=True):
                    if present:
                        self.register_parameter(name + suffix, unfilled(shape, device, dtype))
                        self._all_weights[-1].append(name + suffix)
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        if self.mode not in CELLS:
            raise ValueError(f"Unrecognized RNN mode {self.mode!r}; the choices are {[*CELLS]}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if not isinstance(size := getattr(self, name), int):
                raise TypeError(f"{name} should be of type int, not {type(size).__name__}")
            if size <= 0:
                raise ValueError(f"{name} must be greater than zero, not {size}")
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout should be a number in range [0, 1], not {self.dropout}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"proj_size has to be smaller than hidden_size ({self.hidden_size}) "
                f"and not negative, but is {self.proj_size}"
            )
        if self.dropout and self.num_layers == 1:
            warn(f"dropout={self.dropout} does nothing with num_layers=1: it acts between layers")

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def reset_parameters(self) -> None:
        """Draw new initial weights."""
        fill_by_fan(self.hidden_size, *self.parameters())

    def flatten_parameters(self) -> None:
        """A speed hint for cuDNN. The weights are used where they lie."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def __getstate__(self) -> dict[str, Any]:
        flat = [weight for weights in self.all_weights for weight in weights]
        return {**super().__getstate__(), "_flat_weights": flat}  # PyTorch reads it from a pickle

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({k: v for k, v in state.items() if k != "_flat_weights"})

    def _state(self, hx: Any, batch: tuple[int, ...], like: Tensor) -> State:
        sizes = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        return _initial_state(hx, [(len(self._all_weights), *batch, size) for size in sizes], like)

    def _run(self, rows: Tensor, sizes: list[int], initial: State) -> tuple[Tensor, State]:
        if not sizes:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        dtype = self.weight_ih_l0.dtype
        if rows.dtype not in (dtype, backlit.float16, backlit.bfloat16):  # those may be autocast
            raise ValueError(
                f"RNN input dtype ({rows.dtype}) does not match weight dtype ({dtype}); "
                f"write input.to({dtype})"
            )
        cell, finals = CELLS[self.mode], []
        starts = zip(*(part.unbind() for part in initial), strict=True)
        for layer in range(self.num_layers):
            if layer:
                rows = F.dropout(rows, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                found: Any = (getattr(self, name + suffix, None) for name in _WEIGHT_NAMES)
                output, final = cell.run(rows, sizes, next(starts), Weights(*found), bool(reverse))
                outputs.append(output)
                finals.append(final)
            rows = backlit.cat(outputs, 1) if self.bidirectional else outputs[0]
        return rows, tuple(map(backlit.stack, zip(*finals, strict=True)))

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        _check_input(self, input.data, 3)
        sizes = input.batch_sizes.tolist()
        initial = _reordered(self._state(hx, (sizes[0],), input.data), input.sorted_indices)
        rows, final = self._run(input.data, sizes, initial)
        return input._replace(data=rows), _reordered(final, input.unsorted_indices)

    def _run_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, State]:
        _check_input(self, input, 3)
        if input.ndim == 2:
            initial = tuple(part.unsqueeze(1) for part in self._state(hx, (), input))
            rows, final = self._run(input, [1] * len(input), initial)
            return rows, tuple(part.squeeze(1) for part in final)
        steps = input.transpose(0, 1) if self.batch_first else input
        time, batch, _ = steps.shape
        rows, final = self._run(
            steps.flatten(0, 1), [batch] * time, self._state(hx, (batch,), input)
        )
        output = rows.view(time, batch, rows.shape[1])
        return (output.transpose(0, 1) if self.batch_first else output), final

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every time, and every layer's final state."""
        run = self._run_packed if isinstance(input, PackedSequence) else self._run_padded
        output, final = run(input, hx)
        return output, final if self.mode == "LSTM" else final[0]

    def extra_repr(self) -> str:
        usual = settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )
        return joined(self.input_size, self.hidden_size, usual)


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(part.index_select(1, order) for part in state)


class RNN(RNNBase):
    """Elman's recurrence, `h = nonlinearity(W x + U h + b)`. Takes `RNNBase`'s options."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            _plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs
        )
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, whose state is the pair (hidden, cell). Takes `RNNBase`'s options."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. Takes `RNNBase`'s options."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(Module):
    """The weights of a cell with `num_chunks` gates."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = unfilled((gates, input_size), device, dtype)
        self.weight_hh = unfilled((gates, hidden_size), device, dtype)
        self.register_parameter("bias_ih", unfilled(gates, device, dtype, bias))
        self.register_parameter("bias_hh", unfilled(gates, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new initial weights."""
        fill_by_fan(self.hidden_size, *self.parameters())

    def _advance(self, mode: str, input: Tensor, hx: Any) -> State:
        _check_input(self, input, 2)
        shapes = [(*input.shape[:-1], self.hidden_size)] * (2 if mode == "LSTM" else 1)
        weights = Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        from_input = F.linear(input, weights.input, weights.input_bias)
        return CELLS[mode].step(from_input, _initial_state(hx, shapes, input), weights)

    def extra_repr(self) -> str:
        return joined(self.input_size, self.hidden_size, settings(self, bias=True))


class RNNCell(RNNCellBase):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._advance(_plain_mode(self.nonlinearity), input, hx)[0]

    def extra_repr(self) -> str:
        return joined(super().extra_repr(), settings(self, nonlinearity="tanh"))


class LSTMCell(RNNCellBase):
    """One step of `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> State:
        return self._advance("LSTM", input, hx)


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._advance("GRU", input, hx)[0]
