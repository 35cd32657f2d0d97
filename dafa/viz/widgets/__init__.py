"""The interactive explorers, in core ipywidgets. `dafa.viz.explorers` opens each in one call."""
