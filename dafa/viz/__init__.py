"""Figures and widgets, drawn from plain results and traces."""
