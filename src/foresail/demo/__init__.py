"""Both halves on one machine, without Docker."""
