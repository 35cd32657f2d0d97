"""faster-coco-eval's whole run, as a script: python -m dafa.bench.coco_peer TRUTH RESULTS

It is given the least to do: one IoU threshold, one range of sizes and one cap on detections.
"""

import json
import logging
import sys
from time import perf_counter

from faster_coco_eval import COCO, COCOeval_faster


def main(truth_file: str, results_file: str) -> None:
    logging.disable(logging.WARNING)  # that it has no ranges of sizes to score apart
    truth = COCO(truth_file)
    results = truth.loadRes(results_file)
    start = perf_counter()
    evaluator = COCOeval_faster(truth, results, "bbox", ranges={})
    evaluator.params.iouThrs, evaluator.params.maxDets = [0.5], [1000]
    evaluator.evaluate()
    evaluator.accumulate()
    ap = evaluator.eval["precision"][0, :, :, 0, 0].mean(0)  # -1 for a class with no box
    print(json.dumps({"seconds": perf_counter() - start, "ap": ap.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
