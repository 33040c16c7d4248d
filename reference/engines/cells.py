"""The kinds of recurrent cell, which their recipe and their kernels share."""

LSTM, GRU, TANH, RELU = range(4)
GATES = {LSTM: 4, GRU: 3, TANH: 1, RELU: 1}
