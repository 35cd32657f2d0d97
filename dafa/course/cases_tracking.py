"""The exercises on spectra and tracking. Their solutions are in the lessons alone."""

from math import degrees, log, pi

import numpy as np
from numpy import array
from torch import tensor

from dafa.course.checking import by_cases, case

_BOXES = array([[0.0, 0, 10, 10], [4, 0, 10, 10], [20, 8, 10, 20]])

TRACKING = {
    "band_values": by_cases(
        "That is all that any camera does, the eye included.",
        case(
            array([0.5, 0.5, 1]),
            array([2.0, 1, 1]),
            array([[1.0, 1, 0], [0, 0, 1]]),
            gives=[1.5, 1],
            hint="Multiply the three at each wavelength, and sum over the wavelengths.",
            slips=[
                ([1, 1], "A surface only reflects what falls on it. Multiply by the light."),
                ([0.5, 1 / 3], "A sensor adds up its light: take the sum, not the mean."),
            ],
        ),
    ),
    "spectral_angle": by_cases(
        "Shade scales a spectrum, and leaves this angle as it was.",
        case(
            array([2.0, 0]),
            array([0.25, 0.25]),
            gives=45,
            hint="The cosine is a @ b, divided by the lengths of both.",
            slips=[
                (pi / 4, "That is in radians. np.degrees converts it."),
                (degrees(0.5**0.5), "That is the cosine. Take its arccos first."),
                (60, "Divide by the lengths of both, or brightness changes the angle."),
            ],
        ),
        case(array([0.0, 3, 0]), array([4.0, 0, 1]), gives=90, hint="Use all of the bands."),
    ),
    "unpack": by_cases(
        "You can now read the HOT benchmark's frames.",
        case(
            np.arange(8).reshape(2, 4),
            2,
            gives=[[[0, 1, 4, 5], [2, 3, 6, 7]]],
            hint="Reshape to (H, block, W, block), bring the two blocks together, and merge them.",
            slips=[
                ([[[0, 1, 2, 3], [4, 5, 6, 7]]], "A reshape alone mixes pixels. Swap axes first."),
                ([[[0, 4, 1, 5], [2, 6, 3, 7]]], "Bands run along a block's rows, not down it."),
            ],
        ),
        case(
            np.arange(18).reshape(6, 3),
            3,
            gives=[[list(range(9))], [list(range(9, 18))]],
            hint="The block may have any size, and the image several rows of blocks.",
        ),
    ),
    "auc": by_cases(
        "That is the benchmark's AUC, for one sequence.",
        case(
            array([1.0, 0.5, 0.01, 0.01]),
            gives=0.375,
            hint="For each threshold k / 50, take the share of frames that reach it.",
            slips=[
                (0.38, "That is the mean IoU: close, but the benchmark counts thresholds."),
                (0.365, "An IoU equal to the threshold passes it."),
                ((1 + 50 * 0.375) / 51, "Leave out the threshold 0, which every frame passes."),
            ],
        ),
    ),
    "dp20": by_cases(
        "That is distance precision at 20 pixels.",
        case(
            array([[0.0, 0, 10, 10]] * 4),
            array([[0.0, 0, 10, 10], [-30, -30, 70, 70], [20, 0, 10, 10], [12, 12, 10, 10]]),
            gives=0.75,
            hint="A centre is (x + w / 2, y + h / 2). Take the straight distance between two.",
            slips=[
                (0.5, "Measure in a straight line, and between centres, not corners."),
                (1, "Exactly 20 pixels away is a miss."),
            ],
        ),
    ),
    "best_box": by_cases(
        "That is one step of the search.",
        case(
            _BOXES,
            array([1.0, 3, -2]),
            2,
            gives=[2, 0, 10, 10],
            hint="Sort by score, keep the best `count` boxes, and average them.",
            slips=[
                ([10, 4, 10, 15], "Those are the worst. argsort starts from the lowest."),
                ([6, 5], "That averages each box's own numbers. Average down the other axis."),
                ([8, 8 / 3, 10, 40 / 3], "That is the mean of all. Keep only the best."),
            ],
        ),
        case(_BOXES, array([-3.0, -2, -1]), 1, gives=_BOXES[2], hint="All may be negative."),
    ),
    "cost": by_cases(
        "That is VITAL's cost-sensitive loss, elsewhere called the focal loss.",
        case(
            tensor([0.5, 0.9]),
            gives=[0.5 * log(2), -0.1 * log(0.9)],
            hint="Multiply the cross entropy, -log(p), by the chance given to the wrong class.",
            slips=[
                ([log(2), -log(0.9)], "That is the plain cross entropy. Now weight it."),
                ([0.5 * log(2), -0.9 * log(0.9)], "That favours the easy ones. Weight by 1 - p."),
                ([-0.5 * log(2), 0.1 * log(0.9)], "A loss is positive, and log(p) is not."),
            ],
        ),
    ),
    "make_groups": by_cases(
        "Each row is one weak tracker's image.",
        case(
            array([0.05, 0.3, 0.1, 0.2, 0.02, 0.25, 0.08]),
            gives=[[1, 5, 3], [2, 6, 0]],
            hint="Sort the bands, drop those left over at the end, and reshape to rows of three.",
            slips=[
                ([[4, 0, 6], [2, 3, 5]], "That drops the best band. Sort from the highest."),
                ([[1, 3, 6], [5, 2, 0]], "That deals them out. A group is three in a row."),
            ],
        ),
        case(array([0.2, 0.5, 0.3]), gives=[[1, 2, 0]], hint="Three bands leave none over."),
    ),
    "weighted_box": by_cases(
        "That is the ensemble that the slides leave for future work.",
        case(
            _BOXES[:2],
            array([log(3), 0]),
            gives=[1, 0, 10, 10],
            hint="Turn the scores into weights with a softmax, and take weights @ boxes.",
            slips=[
                ([2, 0, 10, 10], "That is the plain mean, in which the scores have no say."),
                ([4, 0, 40, 40], "The weights must sum to 1."),
                ([0, 0, 10, 10], "Scores may be 0 or negative. Take np.exp of them first."),
            ],
        ),
    ),
}
