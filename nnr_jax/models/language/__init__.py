"""Pretrained language models as title encoders: their layers, their files and their weights."""
