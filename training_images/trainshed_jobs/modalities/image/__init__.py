"""Resizing and augmentation of images."""
