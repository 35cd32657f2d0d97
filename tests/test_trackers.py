"""Whole trackers, from Python and from `dafa track`."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from dafa.cli.main import main
from dafa.errors import UserError
from dafa.tracking.methods.bae_net import make_attention
from dafa.tracking.metrics import overlaps, score
from dafa.tracking.reading import read_boxes, read_sequence, write_boxes
from dafa.tracking.sequence import Frames, Sequence
from dafa.tracking.trackers import SMALL, TRACKERS, TrackerSettings, start, track

QUICK = replace(SMALL, attention_steps=2, first_steps=30, first_negatives=600, first_views=2)


def moving(corners, side=16, bands=3, hidden=()):
    """A textured square at these top left corners, on a quieter background of 96 x 64."""
    rng = np.random.default_rng(0)
    ground = rng.integers(60, 110, (16, 24, bands)).repeat(4, 0).repeat(4, 1)
    sprite = rng.integers(120, 256, (4, 4, bands)).repeat(4, 0).repeat(4, 1)[:side, :side]
    frames = np.tile(np.pad(ground, ((0, 0), (0, 99), (0, 0))), (len(corners), 1, 1, 1))
    for number, (x, y) in enumerate(corners):
        if number not in hidden:
            frames[number, y : y + side, x : x + side] = sprite
    truth = np.array([[x, y, side, side] for x, y in corners], float)
    return Sequence("square", Frames.of(frames[:, :, :96].astype(np.uint8)), truth, truth[0])


DIAGONAL = [(20 + 2 * step, 14 + step) for step in range(8)]


def centre_errors(sequence, boxes):
    difference = boxes - sequence.truth
    return np.hypot(*(difference[:, :2] + difference[:, 2:] / 2).T)


@pytest.mark.parametrize("bands", [1, 7])
@pytest.mark.parametrize("tracker", TRACKERS)
def test_every_tracker_follows_grey_video_and_cubes(tracker, bands):
    sequence = moving(DIAGONAL, bands=bands)
    result = track(sequence, tracker, settings=QUICK)
    assert result.boxes[0].tolist() == sequence.first_box.tolist()
    assert overlaps(sequence.truth, result.boxes).min() > 0.5


@pytest.mark.parametrize(
    ("bands", "changes", "groups"),
    [
        (4, {}, 1),
        (16, {"attention_form": "squeeze-excitation"}, 5),
        (9, {"ensemble": "one"}, 1),
        (9, {"ensemble": "weighted", "grouping": "random"}, 3),
    ],
)
def test_a_track_describes_its_groups(bands, changes, groups):
    settings = replace(QUICK, **changes)
    result = track(moving(DIAGONAL[:3], bands=bands), "bae-net", settings=settings)
    assert result.weak_boxes.shape == (3, groups, 4)
    np.testing.assert_allclose(result.band_weights.sum(1), 1, rtol=1e-5)
    assert len(set(result.groups[-1].ravel())) == 3 * groups
    say = np.exp(result.scores) if settings.ensemble == "weighted" else np.ones((3, groups))
    expected = (result.weak_boxes * say[..., None]).sum(1) / say.sum(1, keepdims=True)
    np.testing.assert_allclose(result.boxes, expected, atol=1e-3)


def test_a_given_attention_decides_the_groups():
    attention, sequence = make_attention("squeeze-excitation", 7), moving(DIAGONAL[:2], bands=7)
    with torch.no_grad():
        attention.excite[-1].weight.zero_()
        attention.excite[-1].bias.copy_(torch.tensor([1, 0, 3, -2, 2, -1, 4]))
    groups = track(sequence, settings=QUICK, attention=attention).groups
    assert groups.tolist() == [[[6, 2, 4], [0, 1, 5]]] * 2
    with pytest.raises(UserError, match="for 7 bands, but a frame has 9"):
        track(moving(DIAGONAL, bands=9), attention=attention)


def test_the_seed_alone_decides_a_track():
    sequence, state = moving(DIAGONAL[:3], bands=6), torch.get_rng_state()
    first = track(sequence, "bae-net", settings=QUICK).boxes
    assert torch.equal(state, torch.get_rng_state())
    deeper = sequence.frames.converted(lambda frame: frame.astype(np.uint16) * 256)
    again = track(replace(sequence, frames=deeper, truth=None), "bae-net", settings=QUICK).boxes
    np.testing.assert_array_equal(again, first)
    assert not np.array_equal(track(sequence, "bae-net", settings=QUICK, seed=1).boxes, first)


def test_a_hidden_target_is_found_again_out_of_the_usual_reach():
    sequence = moving([(20, 20)] * 7 + [(42, 24)] * 3, hidden=range(3, 7))
    result = track(sequence, "vital", settings=QUICK)
    assert result.scores[3:7].max() < result.scores[7:].min()
    assert centre_errors(sequence, result.boxes)[7:].max() < 3


@pytest.mark.parametrize("tracker", ["duet", "bae-net"])
def test_a_box_of_a_few_pixels_is_followed_and_stays_small(tracker):
    sequence = moving([(20 + step, 14) for step in range(8)], side=3)
    boxes = track(sequence, tracker, settings=QUICK).boxes
    assert centre_errors(sequence, boxes).max() < 1.5
    assert boxes[:, 2:].max() < 5


@pytest.mark.parametrize("tracker", ["duet", "bae-net", "kcf", "csrt"])
def test_a_target_may_leave_the_frame(tracker):
    sequence = moving([(66 + 4 * step, 20) for step in range(12)])
    boxes = track(sequence, tracker, settings=QUICK).boxes
    assert centre_errors(sequence, boxes)[:4].max() < 6
    assert np.isfinite(boxes).all()
    assert (boxes[:, 2:] > 0).all()


@pytest.mark.parametrize("tracker", ["duet", "bae-net", "kcf", "csrt"])
@pytest.mark.parametrize("box", [(9, 9, 1, 1), (-8, -8, 10, 10), (0, 0, 96, 64), (2, 30, 90, 1)])
def test_odd_boxes_on_blank_frames(tracker, box):
    blank = Sequence("blank", Frames.of(np.zeros((2, 64, 96, 4), np.float32)), None, np.array(box))
    boxes = track(blank, tracker, settings=replace(QUICK, first_steps=1, target_size=16)).boxes
    assert np.isfinite(boxes).all()
    assert (boxes[:, 2:] > 0).all()


@pytest.mark.parametrize("box", [(96, 0, 5, 5), (4, 4, 0, 5), (9, 9, -5, -5), (np.nan, 0, 5, 5)])
def test_a_first_box_needs_area_inside_the_frame(box):
    with pytest.raises(UserError, match="no area inside the first frame, which is 96 x 64"):
        start(moving(DIAGONAL).frames[0], np.array(box))


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize(("thickness", "length"), [(1, 200), (2, 200), (2, 40), (1, 12)])
def test_csr_dcf_follows_a_pole(thickness, length, upright):
    scene = cv2.resize(
        np.random.default_rng(0).integers(20, 140, (32, 40, 3), np.uint8), (320, 256)
    )
    scene[20 : 20 + length, 150 : 150 + thickness] = 245
    frames = np.array([scene[:, 2 * n : 2 * n + 300] for n in range(5)])
    truth = np.array([(150 - 2 * n, 20, thickness, length) for n in range(5)], float)
    if not upright:
        frames, truth = frames.swapaxes(1, 2), truth[:, [1, 0, 3, 2]]
    sequence = Sequence("pole", Frames.of(frames), truth, truth[0])
    boxes = track(sequence, "csrt").boxes
    assert centre_errors(sequence, boxes).max() < 3
    np.testing.assert_allclose(boxes[:, 2:], truth[:, 2:], rtol=0.3)


@pytest.mark.parametrize("tracker", ["bae-net", "vital", "mdnet"])
@pytest.mark.parametrize("rate", [1.0, 1e30])
def test_a_classifier_that_diverges_stops_the_run(tracker, rate):
    with pytest.raises(UserError, match="classifier has diverged: its loss reached"):
        track(moving(DIAGONAL, bands=6), tracker, settings=replace(QUICK, learning_rate=rate))


@pytest.mark.parametrize(("bias", "cause"), [(np.nan, "NaN"), (-9, "the same output")])
def test_a_classifier_that_fails_on_the_way_stops_the_run(bias, cause):
    sequence = moving(DIAGONAL[:2])
    tracker = start(sequence.frames[0], sequence.first_box, "vital", QUICK)
    with torch.no_grad():  # as an update might leave it: broken, or with every unit dead
        tracker.learner.classifier.layers[2].weight.zero_()
        tracker.learner.classifier.layers[2].bias.fill_(bias)
    with pytest.raises(UserError, match=cause):
        tracker.step(sequence.frames[1])
        tracker.learner.update(1)


@pytest.mark.parametrize(
    ("bands", "sets", "each"), [(3, 1, 400), (16, 1, 80), (3, 8, 400), (16, 8, 400), (48, 8, 200)]
)
def test_groups_share_their_sets_of_samples_and_none_gets_more_than_vital(bands, sets, each):
    sequence, settings = moving(DIAGONAL[:1], bands=bands), replace(QUICK, grouping="sequential")
    brief = replace(settings, first_steps=1, target_size=16, sample_sets=sets)
    tracker = start(sequence.frames[0], sequence.first_box, "bae-net", brief)
    assert tracker.learner.first_negatives[0].shape[:2] == (bands // 3, each)


def test_a_broken_attention_stops_the_run():
    attention = make_attention("autoencoder", 7).requires_grad_(False)
    attention.decoder[0].bias.fill_(np.nan)
    with pytest.raises(UserError, match="band attention has diverged"):
        track(moving(DIAGONAL, bands=7), settings=QUICK, attention=attention)


class Scripted:
    def __init__(self, answer):
        self.answer = answer

    def start(self, frame, box):
        pass

    def step(self, frame):
        return self.answer(frame)


def test_your_own_tracker_sees_the_cube_and_may_lose_the_target():
    sequence = moving(DIAGONAL[:2], bands=7)
    seen = track(sequence, Scripted(lambda frame: torch.tensor([1, *frame.shape])))
    assert seen.boxes.tolist() == [[20, 14, 16, 16], [1, 64, 96, 7]]
    assert score(sequence.truth, track(sequence, Scripted(lambda _: None)).boxes).auc == 0.5


@pytest.mark.parametrize(
    ("tracker", "cause"),
    [
        (Scripted, r"such as Scripted\(\), and not its class"),
        (object(), "has no start or step"),
        (Scripted(lambda _: 1 / 0), r"step on frame 1 failed \(test_trackers.py, line \d+\). Zero"),
        (Scripted(lambda _: (True, (1, 2, 3, 4))), r"returned \(True, .*must return"),
        (Scripted(lambda _: (1, 2, np.nan, 4)), "must return a finite"),
        (Scripted(lambda _: (1, 2, -3, 4)), "with an area"),
        (Scripted(lambda frame: frame), "must return"),
    ],
)
def test_a_mistake_in_your_own_tracker_is_one_short_line(tracker, cause):
    with pytest.raises(UserError, match=cause) as caught:
        track(moving(DIAGONAL), tracker)
    assert len(str(caught.value)) < 250 and "\n" not in str(caught.value)


@pytest.fixture
def folder(tmp_path):
    sequence = moving(DIAGONAL[:4])
    write_boxes(tmp_path / "square" / "groundtruth_rect.txt", sequence.truth)
    for number, frame in enumerate(sequence.frames):
        Image.fromarray(frame).save(tmp_path / "square" / f"{number}.png")
    return tmp_path / "square"


def test_the_command_writes_what_python_returns(folder, tmp_path):
    out = tmp_path / "results" / "square.txt"
    arguments = ["track", str(folder), "--out", str(out), "--seed", "2", "-p", "target_size", "40"]
    assert main([*arguments, "--tracker", "cnht"]) == 0
    settings = TrackerSettings(target_size=40)
    expected = track(read_sequence(folder), "cnht", settings=settings, seed=2)
    np.testing.assert_allclose(read_boxes(out), expected.boxes, atol=1e-4)


@pytest.mark.parametrize("source", ["cubes.npy", "video.mkv"])
def test_the_command_draws_the_track_and_says_where_it_was_lost(tmp_path, capsys, source):
    sequence = moving([(30, 30)] * 6, bands=7 if source == "cubes.npy" else 3, hidden=[3, 4])
    frames = np.array(list(sequence.frames)).repeat(3, 1).repeat(3, 2)
    np.save(tmp_path / "cubes.npy", frames)
    with av.open(tmp_path / "video.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=288, height=192, pix_fmt="bgr0")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame[..., :3].copy())))
        container.mux(stream.encode(None))
    plain, film, table = (str(tmp_path / name) for name in ("a.txt", "a.mp4", "a.csv"))
    outputs = ["--out", film, "--out", plain, "--confidence", table]
    assert main(["track", str(tmp_path / source), "--box", "90,90,48,48", *outputs]) == 0
    assert "lost in frames 3 to 4" in capsys.readouterr().err

    rows = pd.read_csv(table, index_col="frame")
    assert rows.lost.tolist() == [0, 0, 0, 1, 1, 0]
    assert rows.confidence[3] < 0.55 < rows.confidence[5] <= 1
    np.testing.assert_array_equal(np.loadtxt(plain, delimiter=","), rows[list("xywh")])
    with av.open(film) as container:
        assert container.streams.video[0].average_rate == (25 if source == "cubes.npy" else 10)
        drawn = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    # The label above the box is orange, and blue where the target is lost.
    labels = np.array([frame[80:86, 96:126].mean((0, 1)) for frame in drawn])
    assert (labels[:, 2] > labels[:, 0] + 40).tolist() == rows.lost.tolist()
    assert (labels[:, 0] > labels[:, 2] + 40).tolist() == (1 - rows.lost).tolist()


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("out.txt", ["--box", "200,10,8,8"], "outside the first frame"),
        ("out.txt", ["-p", "candidates", "many"], "candidates must be a whole number"),
        ("out.txt", ["-p", "shift", "nan"], "shift must be above 0"),
        ("out.txt", ["-p", "speed", "1"], "Unknown setting 'speed'"),
        ("out.txt", ["--seed", "-1"], "seed must be 0 or more"),
        ("2.png", [], "would replace the input"),
        ("groundtruth_rect.txt", ["--box", "60,40,8,8"], "would replace a sequence's labels"),
        (".", [], "is a folder"),
        ("out.avi", [], "must end in .mp4"),
        ("out.txt", ["--confidence", "out.txt"], "the same name"),
        ("out.txt", ["--confidence", "2.png"], "would replace the input"),
    ],
)
def test_the_command_names_a_mistake_and_changes_nothing(
    folder, capsys, monkeypatch, out, options, cause
):
    monkeypatch.chdir(folder)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert main(["track", str(folder), "--out", str(folder / out), *options]) == 2
    assert cause in capsys.readouterr().err
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_vital_follows_a_real_pedestrian_behind_a_pole(real_data):
    jogging = real_data / "spectral" / "colour_tracking" / "Jogging"
    sequence = read_sequence(jogging, target=2).cut(0, 100)  # test_duet.py has both
    boxes = track(sequence, "vital").boxes
    assert score(sequence.truth, boxes).auc > 0.6
    assert overlaps(sequence.truth, boxes)[-15:].mean() > 0.5


def test_bae_net_follows_the_car_in_seven_real_bands(real_data):
    clear = read_sequence(real_data / "spectral" / "video_fluxdata7").cut(4, 8)
    result = track(clear, "bae-net")
    assert result.groups.shape == (4, 2, 3)
    assert overlaps(clear.truth, result.boxes).min() > 0.5
