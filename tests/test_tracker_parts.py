"""The pieces of VITAL and of band attention, each against an independent calculation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from torchvision.ops import box_iou, sigmoid_focal_loss

from dafa.bench.tracking import CropExtractor
from dafa.boxes import centre_and_sides
from dafa.errors import UserError
from dafa.hardware import Hardware
from dafa.tracking.methods import features as sampling
from dafa.tracking.methods.bae_net import combine, group_bands, make_attention, rank_bands
from dafa.tracking.methods.features import (
    CHANNELS,
    BandScale,
    Extractor,
    Ridge,
    disturbed,
    fit_box_regression,
    refine,
    search_region,
)
from dafa.tracking.methods.mdnet import Learner, hard_negatives
from dafa.tracking.methods.vital import (
    AdversarialLearner,
    cost_sensitive_loss,
    hide_cells,
    worst_masks,
)
from dafa.tracking.offline import first_frame_attention, loss_over_groups, train_attention
from dafa.tracking.sequence import corners
from dafa.tracking.simulator import SimulationSettings, simulate
from dafa.tracking.variants import ATTENTION_FORMS, TrackerSettings

BOX = np.array([40.0, 30.0, 70.0, 50.0])


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def ious(boxes, box):
    return box_iou(torch.from_numpy(boxes), torch.from_numpy(box[None]))[:, 0].numpy()


@given(st.lists(st.floats(0, 1), min_size=3, max_size=40))
def test_groups_are_consecutive_triples_of_the_ranking(weights):
    groups = group_bands(rank_bands(np.array(weights)))
    order = sorted(range(len(weights)), key=lambda band: -weights[band])
    assert groups.tolist() == [order[at : at + 3] for at in range(0, len(weights) - 2, 3)]


@pytest.mark.parametrize("form", ATTENTION_FORMS)
@pytest.mark.parametrize("bands", [3, 7, 16, 25])
def test_band_weights_sum_to_one_whatever_the_order_of_pixels(form, bands):
    attention, pixels = make_attention(form, bands), normal(50, bands)
    weights = attention(pixels)
    assert weights.shape == (bands,)
    assert weights.sum().item() == pytest.approx(1)
    torch.testing.assert_close(attention(pixels.flip(0)), weights)


def test_equal_weights_give_the_plain_mean_over_groups():
    groups, losses = torch.tensor([[[0, 1, 2], [5, 4, 3]]]), torch.tensor([[1.0, 4.0]])
    assert loss_over_groups(torch.full((1, 7), 1 / 7), groups, losses).item() == pytest.approx(2.5)
    leaning = torch.tensor([[0.25, 0.25, 0.25, 0.25, 0, 0, 0]])
    assert loss_over_groups(leaning, groups, losses).item() == pytest.approx(1.75)


@pytest.mark.parametrize(("form", "camera"), list(zip(ATTENTION_FORMS, (0, 1), strict=True)))
def test_training_ranks_pure_noise_bands_last(form, camera):
    size = SimulationSettings(frames=12, height=96, width=128, noise_bands=3, camera=camera)
    attention = train_attention([simulate("train", i, size).spectral for i in range(8)], form, 48)
    for index in range(3):
        scene = simulate("dev", index, size)
        frame, box = scene.spectral.frames[0], corners(scene.spectral.first_box)
        region = search_region(frame, BandScale.of(frame), box, 1, 56)
        order = rank_bands(attention(region.pixels.flatten(0, 1)).numpy())
        assert set(order[-3:]) == set(scene.noise_bands)


def test_one_frame_is_enough_to_keep_noise_out_of_the_best_groups():
    for index in range(3):
        scene = simulate("dev", index, SimulationSettings(frames=1, noise_bands=3))
        frame, box = scene.spectral.frames[0], corners(scene.spectral.first_box)
        attention = first_frame_attention(frame, box, TrackerSettings(), 0, Hardware.choose())
        region = search_region(frame, BandScale.of(frame), box, 1, 56)
        order = rank_bands(attention(region.pixels.flatten(0, 1)).numpy())
        assert not set(order[:6]) & set(scene.noise_bands)


def test_attention_refuses_what_it_cannot_learn_from():
    scene = simulate("train", 0, SimulationSettings(frames=2, height=32, width=32))
    with pytest.raises(UserError, match="same number of bands"):
        train_attention([scene.spectral, scene.colour])
    with pytest.raises(UserError, match="two frames or more"):
        train_attention([scene.spectral.cut(0, 1)])


@pytest.mark.parametrize("gamma", [0, 1])
def test_the_cost_sensitive_loss_is_the_focal_loss(gamma):
    on, off = 4 * normal(2, 5), 3 * normal(2, 9)
    expected = sum(
        sigmoid_focal_loss(scores, torch.full_like(scores, label), alpha=-1, gamma=gamma).mean(1)
        for scores, label in ((on, 1), (off, 0))
    )
    torch.testing.assert_close(cost_sensitive_loss(on, off, gamma), expected)


def test_each_group_mines_its_own_hardest_negatives():
    negatives = normal(3, 20, 9, 2)
    hard = hard_negatives(lambda features: features.sum((-1, -2)), negatives, 4)
    expected = negatives.sum((-1, -2)).sort(descending=True).values[:, :4]
    torch.testing.assert_close(hard.sum((-1, -2)), expected)


def test_masks_hide_what_the_classifier_leans_on():
    features = torch.ones(2, 9, 4)
    masks = worst_masks(lambda cells: cells[..., 6, :].sum(-1), features)
    assert masks.tolist() == [[1, 1, 1, 1, 1, 1, 0, 1, 1]] * 2
    hidden = hide_cells(features, torch.tensor([[5.0, 0, 7, 1, 9, 8, 2, 6, 4]] * 2))
    assert hidden[..., 0].tolist() == [[1, 0, 1, 0, 1, 1, 0, 1, 1]] * 2


def test_the_generator_learns_which_cell_matters():
    positives, negatives = 0.1 * normal(2, 1, 64, 9, CHANNELS)
    positives[..., 2, :] += 1
    learner = AdversarialLearner(TrackerSettings(hidden=16), np.random.default_rng(0), Hardware())
    learner.learn(positives, negatives, 60)
    assert (learner.networks["generator"](positives).argmin(-1) == 2).float().mean() > 0.9


def test_small_gradients_survive_fp16():
    positives, negatives = normal(2, 1, 8, 9, CHANNELS)
    settings = TrackerSettings(hidden=16)
    learner = Learner(settings, np.random.default_rng(0), Hardware("cpu", "fp16"))
    plain = learner.loss
    learner.loss = lambda on, off: 2e-8 * plain(on, off)  # below fp16's smallest number
    learner.learn(positives.half(), negatives.half(), 1)
    assert learner.classifier.layers[0].weight.grad.any()


def test_only_recent_frames_are_remembered():
    settings = TrackerSettings(long_term=5, short_term=2)
    learner = AdversarialLearner(settings, np.random.default_rng(0), Hardware())
    for frame in torch.arange(20):
        learner.remember(frame, frame)
    assert (list(learner.positives), list(learner.negatives)) == ([15, 16, 17, 18, 19], [18, 19])


@pytest.mark.parametrize("rows", [12, 50])
def test_ridge_equals_least_squares_with_a_penalty(rows):
    inputs, targets = normal(rows, 30).double(), normal(rows, 2).double() + 3
    design = np.block([[inputs.numpy(), np.ones((rows, 1))], [2 * np.eye(30), np.zeros((30, 1))]])
    solution = np.linalg.lstsq(design, np.vstack([targets, np.zeros((30, 2))]))[0]
    fitted = Ridge.fit(inputs, targets, alpha=4)
    np.testing.assert_allclose(torch.cat([fitted.weights, fitted.bias]), solution, atol=1e-8)


def test_the_ensembles():
    boxes, scores = np.array([[0.0, 0, 4, 4], [8, 8, 12, 12]]), np.log([3.0, 1.0])
    assert combine(boxes, scores, "mean").tolist() == [4, 4, 8, 8]
    np.testing.assert_allclose(combine(boxes, scores, "weighted"), [2, 2, 6, 6])


@given(st.floats(0.5, 300), st.floats(0.5, 300), st.integers(1, 60))
@hypothesis_settings(max_examples=30)
def test_samples_keep_to_their_overlaps(width, height, count):
    box, rng = np.array([5, 7, 5 + width, 7 + height]), np.random.default_rng(count)
    bounds = box + np.sqrt(width * height) * np.array([-1, -1, 1, 1])
    on, off = sampling.positives(box, count, rng), sampling.negatives(box, bounds, count, rng)
    assert on.shape == off.shape == (count, 4)
    assert ious(on, box).min() >= 0.7
    assert ious(off, box).max() <= 0.3


@given(st.integers(1, 109), st.integers(1, 69), st.integers(2, 50), st.integers(2, 50))
@hypothesis_settings(max_examples=30)
def test_a_region_puts_the_target_where_it_says(x, y, width, height):
    frame = np.zeros((120, 160, 1), np.float32)
    frame[y : y + height, x : x + width] = 1
    box, plain = (
        corners(np.array([x, y, width, height], float)),
        BandScale(torch.zeros(1), torch.ones(1)),
    )
    region = search_region(frame, plain, box, 1, 56)
    pixels = region.pixels[..., 0].numpy()
    centre, sides = centre_and_sides(region.locate(box))
    seen = [np.average(np.arange(len(m)) + 0.5, weights=m) for m in (pixels.sum(0), pixels.sum(1))]
    np.testing.assert_allclose(seen, centre, atol=0.3)
    assert pixels.sum() == pytest.approx(sides.prod(), rel=0.03)
    assert np.sqrt(sides.prod()) == pytest.approx(56, rel=0.03)


def test_a_quarter_turn_swaps_a_targets_sides():
    frame = np.zeros((80, 110, 1), np.float32)
    frame[30:50, 40:70] = 1
    region = search_region(frame, BandScale(torch.zeros(1), torch.ones(1)), BOX, 1, 56)
    rows, columns = np.nonzero(disturbed(region, BOX, 90, 0).pixels[..., 0].numpy() > 0.5)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(seen, region.locate(np.array([45, 25, 65, 55])), atol=1)


@pytest.fixture(scope="module")
def looked():
    sequence = simulate("dev", 1, SimulationSettings(frames=1)).colour
    frame, box = sequence.frames[0], corners(sequence.first_box)
    return search_region(frame, BandScale.of(frame), box, 1, 56), box, np.array([[0, 1, 2]])


def test_one_pass_describes_a_box_as_its_own_crop_does(looked):
    region, box, groups = looked
    boxes = box + (box[2:] - box[:2])[[0, 1, 0, 1]] * [
        [x, y, x, y] for x in (-0.6, 0, 0.6) for y in (-0.6, 0, 0.6)
    ]
    shared, crops = (
        extract(region, groups).pool(boxes)[0].flatten(1)
        for extract in (Extractor("hub", Hardware()), CropExtractor(TrackerSettings(), Hardware()))
    )
    assert torch.corrcoef(torch.cat([shared, crops]))[:9, 9:].argmax(1).tolist() == list(range(9))


def test_regression_moves_unseen_boxes_towards_the_target(looked):
    region, box, groups = looked
    maps, rng = Extractor("hub", Hardware())(region, groups), np.random.default_rng(0)
    seen, unseen = (sampling.positives(box, count, rng, 0.6)[None] for count in (300, 50))
    refined = refine(fit_box_regression(maps.pool(seen), seen, box), maps.pool(unseen), unseen)
    assert ious(refined[0], box).mean() > ious(unseen[0], box).mean() + 0.1
