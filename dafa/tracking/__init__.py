"""BAE-Net: tracking one object through hyperspectral video."""
