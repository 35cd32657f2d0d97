"""Labelled videos: the generator, and readers for real data sets."""
