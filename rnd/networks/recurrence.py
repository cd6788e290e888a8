"""Running a GRU or an LSTM along time, through the starts of episodes."""

import itertools

import torch
from torch import Tensor, nn

_SHORTEST_STRETCH = 4  # steps, on average, from which the fused LSTM beats the loop


def unroll(cell: nn.Module, inputs: Tensor, starts: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs, [L, B, hidden], and the final hidden state. An LSTM's is h and c, concatenated.

    Args:
        inputs: [L, B, features].
        starts: [L, B] bool, true where the hidden state is reset before the step.
        hidden_state: [B, hidden_state_size].
    """
    carried, outputs = (~starts).unsqueeze(-1), []
    if isinstance(cell, nn.LSTMCell) and inputs.is_cpu and len(inputs) >= _SHORTEST_STRETCH:
        edges = [0, *(starts[1:].any(1).nonzero().flatten() + 1).tolist(), len(inputs)]
        if len(inputs) >= _SHORTEST_STRETCH * (len(edges) - 1):  # only here may shapes follow the data
            for first, end in itertools.pairwise(edges):
                stretch, hidden_state = _fused_lstm(cell, inputs[first:end], hidden_state * carried[first])
                outputs.append(stretch)
            return torch.cat(outputs), hidden_state
    for step, kept in zip(inputs, carried, strict=True):
        if isinstance(cell, nn.LSTMCell):
            output, state = cell(step, (hidden_state * kept).chunk(2, dim=1))
            hidden_state = torch.cat([output, state], dim=1)
        else:
            output = hidden_state = cell(step, hidden_state * kept)
        outputs.append(output)
    return torch.stack(outputs), hidden_state


def _fused_lstm(cell: nn.LSTMCell, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel behind nn.LSTM, on the cell's weights."""
    outputs, *last = torch.lstm(
        inputs,
        [half.contiguous() for half in hidden_state.unsqueeze(0).chunk(2, dim=2)],
        list(cell.parameters()),
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return outputs, torch.cat(last, dim=2)[0]
