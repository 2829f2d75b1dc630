"""Inference for any model. It knows a model only through model.py, and through protocols beside the algorithms."""
