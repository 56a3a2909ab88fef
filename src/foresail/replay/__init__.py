"""The core driven by a trace: a simulated service and its scores. NumPy only."""
