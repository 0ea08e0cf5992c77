"""Plots of distributions. Import them lazily: they need matplotlib, from the `plot` extra."""
