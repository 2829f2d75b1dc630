"""Inference for any model, which it knows only through model/contract.py and the protocols beside the algorithms."""
