"""`check`: every lesson's exercises, by the name of the function that each asks for."""

from dafa.course.cases_detection import DETECTION
from dafa.course.cases_method import METHOD
from dafa.course.cases_tracking import TRACKING
from dafa.course.checking import Answer, Feedback
from dafa.course.own_policy import check_policy

CHECKS = DETECTION | METHOD | TRACKING | {"policy": check_policy}


def check(answer: Answer) -> Feedback:
    """Try your function on a few small cases, and get a hint about the first that fails."""
    if getattr(answer, "__name__", None) not in CHECKS:
        return Feedback(
            "wrong",
            "Pass the function itself, under the name that the exercise gave it, as in "
            f"check(iou). The names are: {', '.join(CHECKS)}.",
        )
    return CHECKS[answer.__name__](answer)
