"""The words of BAE-Net's part of a report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

TITLES = {
    "bae_net/claims": "Claims of the slides",
    "bae_net/figure_3": "Fig. 3. BAE-Net against VITAL",
    "bae_net/figure_4": "Fig. 4. BAE-Net against other trackers",
    "bae_net/auc": "The AUC table",
    "bae_net/ablations": "Ablations",
    "bae_net/attributes": "AUC by attribute",
    "bae_net/band_weights": "Band weights",
    "bae_net/strips": "Tracking strips",
}
NOTES = {
    "bae_net/claims": "A claim about a tracker that is only quoted is not judged, until its result "
    "files are added with -p results FOLDER.",
    "bae_net/figure_3": "Curves are means over the sequences and seeds. VITAL has BAE-Net's "
    "network, settings and seeds, and sees three channels.",
    "bae_net/figure_4": "The slides compare with other hyperspectral trackers here. None of those "
    "is built: these are the trackers run here on the spectral camera's frames, and any whose "
    "result files were added.",
    "bae_net/auc": "AUC is the area under the success curve, and DP@20 the share of frames whose "
    "centre is within 20 pixels. The slides' 61.6 for BAE-Net is above the 60.6 that its authors' "
    "released boxes score.",
    "bae_net/ablations": "Each row changes one thing in BAE-Net; the slides report no ablation. A "
    "gain is the row's AUC less BAE-Net's, paired over seeds and sequences.",
    "bae_net/attributes": "A sequence has several attributes, and the number after each counts its "
    "sequences. Intervals are in the CSV file; with few sequences they are wide.",
    "bae_net/band_weights": "Each band's share of the attention around the target, over the frames "
    "of the test sequences. Only the order is used: it decides the groups of three.",
    "bae_net/strips": "Chosen by rule, with the first seed: the sequences where BAE-Net gains "
    "most, the median amount and least on VITAL in false colour.",
}


def introduction(run: Mapping[str, Any]) -> tuple[str, ...]:
    parameters = run["parameters"]
    if parameters["data"]:
        data = (
            f"Measured numbers come from the folder {Path(parameters['data']).name}, read as the "
            "HOT benchmark. Each table says how much of it was used."
        )
    else:
        data = (
            f"Measured numbers come from simulated 16-band sequences. {parameters['noise_bands']} "
            "of the bands are pure noise, which the false colour leaves out, and some distractors "
            "share the target's colour but not its spectrum. A verdict on simulated sequences is "
            "no verdict on the HOT benchmark."
        )
    return (
        f"{data} Paper numbers are quoted from the slides of Li et al. (ICIP 2020), on HOT 2020, "
        "and are in percent like ours. Compare the order of rows and the gaps, not the levels.",
        "Intervals are 95%, over seeds and test sequences. A seed retrains the band attention and "
        f"redraws all of the tracker's samples. Seeds: {len(run['seeds']['tables'])}. KCF, CSR-DCF "
        "and added result files have none. With one seed, an interval covers the sequences alone.",
    )
