from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from dafa.boxes import Detections
from dafa.data.dataset import Dataset
from dafa.data.generated.videos import generate
from dafa.data.read import read_splits
from dafa.detector import FasterRCNN, Proposals, ProposerSettings
from dafa.errors import UserError
from dafa.experiments.joint import Sampler, VideoDetector, train_end_to_end
from dafa.experiments.own_data import first_frames
from dafa.experiments.stagewise import load_frames, plan_runs
from dafa.experiments.variants import DAFA_F, DAFA_G, FGFA, MEGA, RDN, SELSA, SINGLE_FRAME
from dafa.fast.proposing import LiveProposals, Proposer, StoredProposals
from dafa.fast.train import Checkpoints, train
from dafa.fast.video import VideoRun
from dafa.hardware import Hardware
from dafa.head import Head, HeadDesign, HeadSize
from dafa.train import Schedule, Training, seeded

TINY = ProposerSettings(30, "resnet18", False, 1, 64, 96, 16, 20, 2, 16)
TINY_HEAD = HeadSize(30, 16, 2, 20)
CPU = Hardware()
DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()", reason="no GPU")
    ),
]


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        with seeded(0):
            self.layer = torch.nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last)

    def forward(self, batch, rng):
        return {"error": (self.layer(batch) - rng.normal()).square().mean()}


def draw_inputs(rng):
    return torch.from_numpy(rng.normal(size=(4, 3, 2, 2))).float()


@dataclass
class Failing:
    calls_left: int

    def __call__(self, rng):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise KeyboardInterrupt
        return draw_inputs(rng)


@pytest.mark.parametrize("recipe", ["paper", "short"])
def test_a_resumed_run_equals_one_left_alone(recipe, tmp_path):
    schedule, checkpoints = Schedule(9, 0.05, recipe, 2), Checkpoints(tmp_path / "state", 2)
    alone, resumed = Regression(), Regression()
    losses = train(alone, draw_inputs, schedule, 3, CPU)
    with pytest.raises(KeyboardInterrupt):
        train(Regression(), Failing(11), schedule, 3, CPU, checkpoints=checkpoints)
    # Five steps are left, and the final check takes the batches of one.
    again = train(resumed, Failing(12), schedule, 3, CPU, checkpoints=checkpoints)
    assert np.array_equal(again, losses) and torch.equal(resumed.layer.weight, alone.layer.weight)


def test_a_nan_loss_stops_training_and_names_the_step():
    task = Regression()
    with pytest.raises(UserError, match=r"Toy stopped at step 1: the loss is NaN.*error nan"):
        train(task, lambda rng: draw_inputs(rng) * np.nan, Schedule(3), 0, CPU, "Toy")
    assert task.layer.weight.isfinite().all()


def test_a_diverging_model_gets_that_message_too():
    sampler = Sampler(generate("dev", 2, 6), TINY, DAFA_F.design, 3)
    with pytest.raises(UserError, match=r"the loss (is NaN|has exploded)"):
        train_end_to_end(sampler, TINY_HEAD, None, Schedule(20, 1e12, "paper", 1), 0, CPU)


def test_the_papers_schedule():
    rates = [Schedule().rate_at(step) for step in (0, 250, 500, 79_999, 80_000, 119_999)]
    assert rates == pytest.approx([1e-3 / 3, 2e-3 / 3, 1e-3, 1e-3, 1e-4, 1e-4])
    assert Schedule().factor_and_decay(bias=True, pretrained=True) == (2, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [1, 12])
@pytest.mark.parametrize(
    "variant", [SINGLE_FRAME, FGFA, SELSA, RDN, MEGA, DAFA_G, DAFA_F], ids=lambda v: v.name
)
def test_end_to_end_gradients_reach_every_trained_weight(variant, length, device):
    """DistributedDataParallel stalls on a weight that some sample leaves out."""
    data, hardware = generate("dev", 1, length), Hardware.choose(device)
    sampler = Sampler(data, TINY, variant.design, 3, variant.flow_window > 0)
    model, _ = train_end_to_end(
        sampler, TINY_HEAD, None, Schedule(1, 0.01, "paper", 1), 0, hardware
    )
    rng = np.random.default_rng(1)
    sum(model(sampler(rng), rng).values()).backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    assert model.proposer.backbone.to_c4[-1].conv1.conv.weight.grad.abs().sum() > 0

    source = LiveProposals(
        data.videos[0], Proposer(model.proposer, hardware, bool(variant.flow_window))
    )
    run = VideoRun(source, model.head, replace(variant.reading, window=3), hardware=hardware)
    assert set(run.detections().frames) == set(range(length))
    assert len(run.trace(0).proposals) > 0


@pytest.mark.parametrize(("variant", "reach"), [(DAFA_F, 0), (MEGA, 0), (FGFA, 2)])
def test_streaming_equals_stored_proposals_with_one_backbone_pass_a_frame(variant, reach):
    data = generate("dev", 1, 40)
    with seeded(0):
        model = VideoDetector(FasterRCNN(TINY), Head(variant.design, TINY_HEAD))
    proposer, reading = Proposer(model.proposer, CPU, reach), replace(variant.reading, window=5)
    every = Proposals.join(list(proposer.stream(data.videos[0], range(40))))
    stored = StoredProposals(data.videos[0], every)

    passes = []
    model.proposer.backbone.register_forward_hook(lambda _, __, maps: passes.append(len(maps)))
    live = LiveProposals(data.videos[0], proposer)
    found = Detections.join(VideoRun(live, model.head, reading).stream(chunk=1))
    expected = VideoRun(stored, model.head, reading).detections()
    assert sum(passes) == 40
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    torch.testing.assert_close(live.play(7, 9).features, stored.play(7, 9).features)


def test_flipping_and_resizing_move_the_boxes_with_the_pixels():
    video = generate("dev", 1, 2).videos[0]
    (frame,) = load_frames(video, [1], replace(TINY, short_side=56, long_side=999))
    np.testing.assert_allclose(frame.truth.boxes, video.truth_at(1).boxes / 2)
    frame = replace(frame, truth=frame.truth.replace(boxes=frame.truth.boxes.round()))

    def under(one):
        x1, y1, x2, y2 = one.truth.boxes[0].astype(int)
        return one.image[y1:y2, x1:x2]

    assert np.array_equal(under(frame.flipped()), under(frame)[:, ::-1])


def test_runs_stay_within_reach_and_know_which_frames_are_labelled():
    video = replace(generate("dev", 1, 200).videos[0], labelled=np.arange(0, 200, 20))
    runs = plan_runs(Dataset(("a",), (video,)), clips=20, reach=3, seed=0)
    frames = runs.frames[runs.rows, 1]
    assert np.ptp(frames, axis=-1).max() == 3 and (frames[..., 0] % 20 == 0).all()
    assert np.array_equal(runs.labelled, runs.frames[:, 1] % 20 == 0)


def test_the_full_size_dafa_f_takes_a_training_step_and_runs_on_a_real_clip(real_data):
    splits = read_splits(real_data / "video", stills=0)
    clip = first_frames(next(v for v in splits.val.videos if v.name == "davis_libby"), 2)
    hardware = Hardware.choose()
    sampler = Sampler(Dataset(splits.val.classes, (clip,)), ProposerSettings(), DAFA_F.design, 25)
    model, losses = train_end_to_end(
        sampler, HeadSize(), None, Schedule(1, batches_per_step=1), 0, hardware
    )
    assert 0 < losses[0] < 100 and model.head.globals[0].w_v.weight.abs().sum() > 0
    assert model.proposer.embed.weight.shape == (1024, 100_352)

    source = LiveProposals(clip, Proposer(model.proposer, hardware))
    trace = VideoRun(source, model.head, DAFA_F.reading, hardware=hardware).trace(1)
    shapes = [stage.weights.shape for stage in trace.stages]
    assert shapes == [(16, 300, keys) for keys in (1875, 375, 375, 150)]
    assert len(trace.detections) == 300 and trace.detections.boxes.max() <= clip.width


def test_an_own_block_learns_at_the_rates_of_the_papers_whatever_its_layers_are_called():
    class Own(torch.nn.Module):
        def __init__(self, dim, heads):
            super().__init__()
            self.inner, self.last = torch.nn.Linear(dim, dim), torch.nn.Linear(dim, dim)

        def silence(self):
            torch.nn.init.zeros_(self.last.weight)

    def slowed(**design):
        head = Head(HeadDesign(**design), HeadSize(3, 8, 2, 4))
        groups = Training(head, print, Schedule(1, 0.1, "short")).optimiser.param_groups
        slow = {p for group in groups if group["rate_factor"] == 0.25 for p in group["params"]}
        return {name for name, parameter in head.named_parameters() if parameter in slow}

    one = {"global_stages": 1}
    assert slowed(**one, attention=Own) == {"globals.0.inner.weight", "globals.0.inner.bias"}
    assert slowed(**one, attention="transformer") == {
        f"globals.0.attention.in_proj_{part}" for part in ("weight", "bias")
    }
    assert slowed(global_stages=0, local_stages=("base", "base")) == {
        *(f"local.{stage}.{matrix}.weight" for stage in (0, 1) for matrix in ("w_q", "w_k")),
        *("after_local.0.0.weight", "after_local.0.0.bias"),
    }
