"""Numbers quoted from the slides of Li et al., "BAE-Net" (ICIP 2020). None is measured here."""

# AUC in percent on HOT 2020: on the colour videos, and on the false-colour ones.
DEEP_COLOUR_TRACKERS = {
    "C-COT": (61.8, 56.8),
    "ECO": (58.6, 58.7),
    "CFNet": (59.0, 51.9),
    "DSiam": (55.2, 46.4),
    "DeepSRDCF": (59.4, 56.9),
    "TRACA": (56.6, 51.7),
}
QUOTED_AUC = {"BAE-Net": 61.6} | {
    f"{tracker} {view}": auc
    for tracker, aucs in DEEP_COLOUR_TRACKERS.items()
    for view, auc in zip(("colour", "false colour"), aucs, strict=True)
}
# The trackers of Qian, Xiong and Uzkent et al. The slides' text gives no score for them.
HYPERSPECTRAL_TRACKERS = ("CNHT", "MHT", "DeepHKCF")
