"""Pretrained language models: their files, and the part of them that runs before training."""
