"""Stateless Flax modules: layers, encoders, scorers and the recipes that combine them."""
