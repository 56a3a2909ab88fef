"""Fitting candidates. TensorFlow and statsmodels are imported only by the module that fits."""
