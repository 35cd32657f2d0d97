"""The exercises on detecting and measuring. Their solutions are in the lessons alone."""

from math import log

from numpy import array

from dafa.course.checking import by_cases, case

DETECTION = {
    "confident": by_cases(
        "Every picture in this course is filtered like this before it is drawn.",
        case(
            array([0.3, 0.1, 0.9]),
            0.25,
            gives=[2, 0],
            hint="np.argsort gives positions. Sort first, then drop those under the threshold.",
            slips=[
                ([0, 2], "These are the right ones, but the highest score should come first."),
                ([0.9, 0.3], "These are the scores. Return where they are in the array."),
                ([2, 0, 1], "The order is right. Now drop the scores under the threshold."),
            ],
        ),
        case(array([0.5, 0.25]), 0.25, gives=[0, 1], hint="A score equal to the threshold stays."),
        case(array([0.1]), 0.25, gives=[], hint="A frame may have no confident detection."),
    ),
    "flickers": by_cases(
        "A detector that is right throughout scores 0. So does one that is wrong throughout.",
        case(
            array([4, 4, 7, 4, 4, 4, 9]),
            gives=3,
            hint="Compare labels[1:] with labels[:-1], and count where they differ.",
            slips=[(2, "Count changes from the frame before: going wrong and back again is two.")],
        ),
        case(array([1, 2, 1, 2, 1]), gives=4, hint="Count the changes, not the distinct classes."),
        case(array([5]), gives=0, hint="One frame has nothing to differ from."),
    ),
    "vote": by_cases(
        "This needs to know which boxes show one object. Attention will work that out by itself.",
        case(
            array([[0.4, 0.5, 0.1], [0.4, 0.5, 0.1], [0.4, 0.5, 0.1], [0.9, 0.0, 0.1]]),
            gives=0,
            hint="Average over the frames (axis 0), and then take the argmax.",
            slips=[(1, "That is a show of hands. One sure frame should outweigh unsure ones.")],
        ),
        case(
            array([[0.0, 0.2, 0.8], [0.0, 0.7, 0.3], [0.0, 0.7, 0.3]]),
            gives=1,
            hint="Rows are frames and columns are classes. Average the rows together.",
            slips=[(2, "That trusts the surest frame alone. Use the mean of all of them.")],
        ),
    ),
    "reach_needed": by_cases(
        "A window must reach this far to find a clean frame. A memory reaches any distance.",
        case(
            array([False, True, True, True, False]),
            gives=[0, 1, 2, 1, 0],
            hint="np.flatnonzero(~degraded) lists the clean frames. Take the nearest to each.",
            slips=[
                ([0, 1, 2, 3, 0], "That looks only back. A clean frame may also lie ahead."),
                ([1, 0, 0, 0, 1], "That is the distance to a degraded frame. True means degraded."),
            ],
        ),
        case(array([True, True, False]), gives=[2, 1, 0], hint="A video may start degraded."),
    ),
    "iou": by_cases(
        "Training, NMS and mAP all rest on this one number.",
        case(
            array([0.0, 0, 4, 4]),
            array([2.0, 0, 6, 4]),
            gives=1 / 3,
            hint="The shared box runs from the larger x1 and y1 to the smaller x2 and y2.",
            slips=[
                (1 / 4, "Adding both areas counts the shared part twice. Subtract it once."),
                (1 / 2, "Divide by the area of the union, not by that of one box."),
            ],
        ),
        case(
            array([0.0, 0, 2, 2]),
            array([3.0, 3, 5, 5]),
            gives=0,
            hint="These boxes are apart, so the shared sides are negative. Clip each at 0.",
        ),
        case(
            array([1.0, 2, 5, 10]),
            array([2.0, 3, 4, 7]),
            gives=1 / 4,
            hint="A box is x1, y1, x2, y2, so its width is x2 - x1 and its height y2 - y1.",
        ),
    ),
    "nms": by_cases(
        "The package does the same for every class and frame at once.",
        case(
            array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]),
            array([0.6, 0.9, 0.3]),
            0.5,
            gives=[1, 2],
            hint="Go by falling score. Keep a box unless it overlaps one that is already kept.",
            slips=[
                ([0, 2], "Boxes 0 and 1 overlap, and the higher score should win."),
                ([2, 0], "np.argsort goes upwards. Start from the highest score."),
            ],
        ),
        case(
            array([[1, 0.6, 0.2], [0.6, 1, 0.6], [0.2, 0.6, 1]]),
            array([0.9, 0.8, 0.7]),
            0.5,
            gives=[0, 2],
            hint="Compare each box with the kept boxes only.",
            slips=[([0], "Box 1 was dropped, so it can no longer suppress box 2.")],
        ),
        case(
            array([[1, 0.6], [0.6, 1]]),
            array([0.9, 0.8]),
            0.7,
            gives=[0, 1],
            hint="Use the threshold that is passed in.",
        ),
    ),
    "assign": by_cases(
        "These are the targets of the class loss.",
        case(
            array([[0.7, 0.1], [0.2, 0.3], [0.55, 0.9]]),
            array([4, 9]),
            30,
            gives=[4, 30, 9],
            hint="Take each row's largest IoU, and the label of the column where it is.",
            slips=[
                ([0, 30, 1], "Those are positions among the true boxes. Look up their labels."),
                ([4, 9, 9], "Proposal 1 fits nothing well, so it is background."),
                ([4, 30, 4], "Proposal 2 fits two objects. It takes the better fit."),
            ],
        ),
        case(array([[0.5]]), array([2]), 5, gives=[2], hint="An IoU of exactly 0.5 counts."),
    ),
    "box_offsets": by_cases(
        "Being relative, the same four numbers suit a large object and a small one.",
        case(
            array([5.0, 0, 15, 20]),
            array([0.0, 0, 10, 20]),
            gives=[0.5, 0, 0, 0],
            hint="Find both centres and both sizes first. Equal sizes give log(1) = 0.",
            slips=[
                ([5, 0, 0, 0], "That shift is in pixels. Divide by the proposal's sides."),
                ([-0.5, 0, 0, 0], "The shift leads from the proposal to the truth."),
                ([0.5, 0, 1, 1], "Take the log of each ratio of sides."),
            ],
        ),
        case(
            array([0.0, 0, 20, 10]),
            array([0.0, 0, 10, 20]),
            gives=[0.5, -0.25, log(2), -log(2)],
            hint="Shifts are divided by the proposal's sides, and sizes are truth over proposal.",
            slips=[([0, 0, log(2), -log(2)], "Measure the shift between centres, not corners.")],
        ),
    ),
    "mark": by_cases(
        "This is why a detector needs NMS: a second box on one object is a mistake.",
        case(
            array([[0.8, 0.0], [0.9, 0.0], [0.0, 0.4], [0.0, 0.6]]),
            gives=[True, False, False, True],
            hint="Go down the rows, and remember which columns have been taken.",
            slips=[
                ([True, True, False, True], "Detection 1 is a duplicate: its object was taken."),
                ([False, True, False, True], "The higher score chooses first, whatever its IoU."),
                ([True, False, False, False], "Detection 2 missed, so it takes nothing."),
            ],
        ),
        case(
            array([[0.9, 0.0], [0.8, 0.5]]),
            gives=[True, True],
            hint="Detection 1's best object is taken, but it fits a free one at 0.5 or more.",
        ),
    ),
    "average_precision": by_cases(
        "Average this over the classes, and you have mAP.",
        case(
            array([True, False, True]),
            4,
            gives=5 / 12,
            hint="Precision is cumsum(correct) / (1, 2, 3, ...). Sum it at the hits only.",
            slips=[(5 / 6, "Divide by all the objects: the two never found must count.")],
        ),
        case(
            array([False, True, True]),
            2,
            gives=2 / 3,
            hint="Replace each precision by the best at or after it.",
            slips=[(7 / 12, "Fill in the dips: use the best precision at or after each hit.")],
        ),
        case(array([False]), 3, gives=0, hint="With no hit, there is no area."),
    ),
    "paired_interval": by_cases(
        "Whatever a video does to both methods alike has cancelled.",
        case(
            array([51.0, 73, 91, 33]),
            array([50.0, 70, 90, 30]),
            gives=[2 - 2 / 3**0.5, 2 + 2 / 3**0.5],
            hint="Subtract first. The standard error is differences.std(ddof=1) / sqrt(n).",
            slips=[
                ([1, 3], "Use ddof=1 in the standard deviation: the mean was estimated too."),
                ([2 - 4 / 3**0.5, 2 + 4 / 3**0.5], "Divide the deviation by the root of n."),
                ([-2 - 2 / 3**0.5, -2 + 2 / 3**0.5], "The effect is first minus second."),
            ],
        ),
        case(
            array([10.0, 90]),
            array([15.0, 95]),
            gives=[-5, -5],
            hint="Both differences are the same, so the interval has no width.",
        ),
    ),
    "judge": by_cases(
        "Every directional claim in the report is judged by this rule.",
        case(0.2, 0.9, 1.7, gives="reproduced", hint="Only the sign is judged, not the size."),
        case(-0.3, 2.5, 1.7, gives="inconclusive", hint="This interval includes zero."),
        case(-2.0, -0.5, 1.7, gives="contradicted", hint="All of it is on the other side."),
        case(-9.0, -4.0, -6.0, gives="reproduced", hint="A claimed effect may be negative."),
        case(1.0, 2.0, -6.0, gives="contradicted", hint="Compare with the paper's sign."),
        case(0.0, 2.0, 1.7, gives="inconclusive", hint="Touching zero does not exclude it."),
    ),
}
