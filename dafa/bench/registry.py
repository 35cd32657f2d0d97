"""The benchmarks by name. `dafa.bench.<name>.run(setup)` yields a benchmark's results."""

BENCHMARKS = {
    "startup": "`dafa --help` and `import dafa`",
    "model": "DAFA_G and DAFA_F at the paper's size, beside plain PyTorch",
    "memory": "`DiverseMemory.update`, beside Algorithm 2 as printed",
    "precision": "how far reduced precision moves the mAP of a trained model",
    "evaluator": "mAP and `dafa evaluate detections`, beside faster-coco-eval",
    "readers": "each format of labels and detections",
    "video": "generating, decoding and annotating video",
    "training": "a training step of the detector and of a head",
    "detect": "`dafa detect`, beside the bare detector",
    "widgets": "each control of each widget",
    "report": "assembling the report",
    "tracking": "BAE-Net, beside the same network run on one crop for each candidate",
    "tracking_data": "reading, simulating and scoring tracking sequences, and the band explorer",
}
