"""Keras's LSTM layer, forward only."""

import numpy as np

from foresail.core.series import Floats


def lstm_layer(sequences: Floats, kernel: Floats, recurrent: Floats, bias: Floats) -> Floats:
    """From (rows, steps, inputs) to each row's last hidden state."""
    units = len(recurrent)
    hidden = cell = np.zeros((len(sequences), units))
    for inputs in sequences.swapaxes(0, 1) @ kernel + bias:
        gates = inputs + hidden @ recurrent  # input, forget, candidate and output, side by side
        opened = 0.5 + 0.5 * np.tanh(0.5 * gates)  # the sigmoid, in a form that cannot overflow
        fresh = np.tanh(gates[:, 2 * units : 3 * units])
        cell = opened[:, units : 2 * units] * cell + opened[:, :units] * fresh
        hidden = opened[:, 3 * units :] * np.tanh(cell)
    return hidden
