"""Scoring a bundle on labelled images."""
