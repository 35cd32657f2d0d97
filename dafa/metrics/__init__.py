"""mAP, CorLoc and their intervals."""
