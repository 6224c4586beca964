"""Diffusion models for tables of time series. Start at `recipe.py`."""
