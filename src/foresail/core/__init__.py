"""Every decision. NumPy only: the time is handed in, and nothing here does I/O."""
