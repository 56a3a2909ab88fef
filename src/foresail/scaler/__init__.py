"""The light, always-on half: watch demand, decide, and scale."""
