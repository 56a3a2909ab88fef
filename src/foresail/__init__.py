"""Foresail: a predictive autoscaler for containers."""
