"""The formats that users label in, and the validation split that is made where they give none."""

import json

import numpy as np
import pytest
from ilsvrc_tree import build_ilsvrc
from numpy.testing import assert_allclose
from PIL import ExifTags, Image
from test_readers import HEIGHT, WIDTH, Greys, names, numbers_of, video, write_clip

from dafa.cli.main import main
from dafa.data import files
from dafa.data.read import check_folder, fingerprint, read_splits, read_truth
from dafa.data.splits import hold_out
from dafa.errors import UserError
from dafa.experiments.datasets import data_for
from dafa.experiments.profiles import load_profile

CORNERS = [12, 8, 36, 16]
YOLO_LINE = "1 0.5 0.375 0.5 0.25\n"
MOT_LINE = "{},7,13,9,24,8,1,2,1\n"
CLIPS, FRAMES = "abcde", 3


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def picture(path, frame=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(next(Greys().read([frame]))).save(path)
    return path


def xml(name="café"):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), CORNERS, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return (
        f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        f"<object><name>{name}</name><bndbox>{corners}</bndbox></object></annotation>"
    )


def every_frame():
    return [(clip, frame) for clip in CLIPS for frame in range(FRAMES)]


def as_yolo(root, stem="{clip}/{frame}"):
    for clip, frame in every_frame():
        name = stem.format(clip=clip, frame=frame + 8)  # so that 10 has to follow 9
        picture(root / "images" / f"{name}.png", frame)
        write(root / "labels" / f"{name}.txt", YOLO_LINE)
    write(root / "data.yaml", "names: [no, café]\n")
    return root


def as_yolo_in_one_folder(root):
    return as_yolo(root, "{clip}_frame_{frame}")


def as_roboflow_yaml(root):
    return as_yolo(root, "{clip}_mp4-{frame}_jpg.rf.0a1b") / "data.yaml"


def as_voc(root):
    for clip, frame in every_frame():
        write(picture(root / clip / f"{frame}.png", frame).with_suffix(".xml"), xml())
    return root


def as_ilsvrc(root):
    for clip, frame in every_frame():
        picture(root / "Data/VID/train/batch" / clip / f"{frame:06d}.JPEG", frame)
        write(root / "Annotations/VID/train/batch" / clip / f"{frame:06d}.xml", xml())
    return root


def as_mot(root, frames=True):
    for clip in CLIPS:
        write(root / clip / "gt/gt.txt", "".join(MOT_LINE.format(n + 1) for n in range(FRAMES)))
        write(root / clip / "gt/labels.txt", "no\ncafé\n")
        for frame in range(FRAMES * frames):
            picture(root / clip / "img1" / f"{frame + 1:06d}.jpg", frame)
    return root


def as_mot_with_video_files(root):
    for clip in CLIPS:
        write_clip(as_mot(root, frames=False) / clip / "film.mp4", Greys().read(range(FRAMES)))
    return root


def coco(root, moving):
    images = [
        {"id": id_, "video_id": clip, "frame_id": frame, "file_name": f"{clip}{frame}.png"}
        | {"width": WIDTH, "height": HEIGHT}
        for id_, (clip, frame) in enumerate(every_frame())
    ]
    for image in images:
        picture(root / "images/default" / image["file_name"], image["frame_id"])
    document = {
        "categories": [{"id": 4, "name": "café"}],
        "videos": [{"id": clip, "name": clip} for clip in CLIPS] if moving else [],
        "images": images,
        "annotations": [
            {"image_id": image["id"], "category_id": 4, "bbox": [12, 8, 24, 8]} for image in images
        ],
    }
    return write(root / "annotations/instances_default.json", json.dumps(document))


def as_coco_file(root):
    return coco(root, moving=True)


def as_coco_folder(root):
    write(root / "predictions.json", "[]")
    return as_coco_file(root).parents[1]


@pytest.mark.parametrize(
    ("build", "layout"),
    [
        (as_yolo, "YOLO"),
        (as_yolo_in_one_folder, "YOLO"),
        (as_roboflow_yaml, "YOLO"),
        (as_voc, "VOC XML"),
        (as_ilsvrc, "VOC XML"),
        (as_mot, "MOT"),
        (as_mot_with_video_files, "MOT"),
        (as_coco_file, "COCO-VID"),
        (as_coco_folder, "COCO-VID"),
    ],
)
def test_every_format_gives_the_same_videos(tmp_path, build, layout, capsys):
    path = build(tmp_path / "my données")
    found, splits = check_folder(path), read_splits(path)
    assert (found.layout, found.held_out) == (layout, True)
    assert (names(splits.train), names(splits.val)) == (["a", "b", "c", "e"], ["d"])
    for clip in splits.train.videos + splits.val.videos:
        assert (clip.width, clip.height, clip.length) == (WIDTH, HEIGHT, FRAMES)
        assert numbers_of(clip.source, [0, 1, 2]) == clip.truth.frames.tolist() == [0, 1, 2]
        assert_allclose(clip.truth.boxes, [CORNERS] * FRAMES)
        assert {splits.train.classes[label] for label in clip.truth.labels} == {"café"}

    rows = [f"{clip},{frame},café,0.9,12,8,36,16" for clip, frame in every_frame()[:FRAMES]]
    csv = write(tmp_path / "found.csv", "\n".join(["video,frame,class,score,x1,y1,x2,y2", *rows]))
    main(["evaluate", "detections", "--truth", str(path), "--predictions", str(csv), "--json"])
    assert json.loads(capsys.readouterr().out)["map"] == pytest.approx(1 / len(CLIPS))


def test_stills_alone_are_split_three_ways(tmp_path):
    data = data_for(load_profile("smoke", {"data": coco(tmp_path, moving=False)}))
    parts = [set(names(part.dataset)) for part in (data.detector, data.heads, data.val)]
    assert [len(part) for part in parts] == [8, 4, 3]
    assert len(set.union(*parts)) == 15
    assert data.val.title.startswith("3 val stills")


def test_numbered_photos_are_not_taken_for_a_video(tmp_path):
    for number in range(5):
        picture(tmp_path / "pets/images" / f"IMG_{number}.png")
        write(tmp_path / "pets/labels" / f"IMG_{number}.txt", YOLO_LINE)
    dataset = read_truth(tmp_path)
    assert (dataset.classes, names(dataset)) == (("1",), [f"IMG_{n}" for n in range(5)])


def test_holding_out_scores_each_class_and_leaves_it_something_to_train_on():
    videos = [video(f"dog{n}", label=0) for n in range(12)]
    videos += [video("cat0", label=1), video("cat1", label=1), video("fox", label=2)]
    kept, held = hold_out(videos, 5)
    assert sorted(clip.truth.labels[0] for clip in held) == [0, 0, 1]
    assert {*kept, *held} == set(videos)
    assert set(hold_out(videos[::-1], 5)[1]) == set(held)


def test_the_detector_and_the_heads_both_meet_every_class(tmp_path):
    root = as_voc(tmp_path)
    for file in root.glob("a/*.xml"):
        write(file, xml("rare"))
    data = data_for(load_profile("smoke", {"data": root}))
    for part in (data.detector, data.heads):
        assert set(part.dataset.truth.labels) == {0, 1}
        assert not set(names(part.dataset)) & set(names(data.val.dataset))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "names: [no, café]\ntrain: images\nval: ../images/b\n"),
        ("val.txt", "".join(f"C:\\x\\images\\b\\{n}.png\n" for n in (8, 9, 10))),
    ],
)
def test_a_given_split_is_followed(tmp_path, name, text):
    root = as_yolo(tmp_path)
    for kind in ("images", "labels"):  # a video with the name of a listed frame
        (root / kind / "a").rename(root / kind / "8")
    before = fingerprint(root)
    write(root / name, text)
    assert names(read_splits(root).val) == names(read_truth(root)) == ["b"]
    assert not check_folder(root).held_out
    assert fingerprint(root) != before


def test_coco_files_are_split_by_their_names(tmp_path):
    text = coco(tmp_path, moving=True).read_text()
    for name in ("train", "valid", "trainval"):
        write(tmp_path / f"{name}.json", text.replace('"name": "a"', f'"name": "{name}"'))
    splits = read_splits(tmp_path)
    assert (names(splits.train), names(splits.val)) == (["train", *"bcde"], ["valid", *"bcde"])


def test_folders_name_the_splits_and_test_is_never_trained_on(tmp_path):
    for split in ("train", "valid", "test"):
        picture(tmp_path / split / "images" / f"{split}_pet.png")
        write(tmp_path / split / "labels" / f"{split}_pet.txt", YOLO_LINE)
    picture(tmp_path / "train/images/empty_room.png")
    picture(tmp_path / "runs/plot.png")
    splits = read_splits(tmp_path)
    assert (names(splits.train), names(splits.val)) == (["empty_room", "train_pet"], ["valid_pet"])


def test_pascal_voc_with_its_lists_and_masks(tmp_path):
    for number in range(4):
        picture(tmp_path / f"JPEGImages/2007_{number}.jpg")
        picture(tmp_path / f"SegmentationClass/2007_{number}.png")
        write(tmp_path / f"Annotations/2007_{number}.xml", xml("ab"[number % 2]))
    write(tmp_path / "ImageSets/Main/val.txt", "2007_1\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "2007_2\n")
    splits = read_splits(tmp_path)
    assert (names(splits.val), splits.val.classes) == (["2007_1"], ("a", "b"))
    assert splits.val.videos[0].frame(0).shape == (HEIGHT, WIDTH, 3)


def test_a_frame_without_xml_is_unlabelled_but_keeps_its_place(tmp_path):
    (as_voc(tmp_path) / "a/1.xml").unlink()
    clip = read_truth(tmp_path).videos[0]
    assert (clip.length, clip.labelled.tolist()) == (3, [0, 2])


def test_an_ilsvrc_tree_with_other_classes(tmp_path):
    stills = [video(f"photo{n}") for n in range(2)]
    root = build_ilsvrc(tmp_path, [video("a", 3)], [video("b", 2)], stills)
    for file in root.rglob("*.xml"):
        write(file, file.read_text().replace("n02084071", "forklift"))
    splits = read_splits(root)
    assert splits.train.classes == ("forklift",)
    assert [names(part) for part in (splits.train, splits.stills, splits.val)] == [
        ["a"],
        ["photo0", "photo1"],
        ["b"],
    ]
    assert splits.val.truth.tracks.tolist() == [0, 0]


def test_a_phone_photo_is_turned_as_its_labeller_saw_it(tmp_path):
    stored, exif = np.zeros((HEIGHT, WIDTH, 3), np.uint8), Image.Exif()
    stored[:16, :16], exif[ExifTags.Base.Orientation] = 255, 6
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "a.txt", f"0 0.75 {1 / 6} 0.5 {1 / 3}")
    (photo,) = read_truth(tmp_path).videos
    x1, y1, x2, y2 = photo.truth.boxes[0].round().astype(int)
    assert photo.frame(0).shape == (photo.height, photo.width, 3) == (WIDTH, HEIGHT, 3)
    assert photo.frame(0)[y1:y2, x1:x2].min() > 200


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("\ufeff# a note\r\n\r\n1.0\t0.5  3.75e-1 0.5 0.25 \r\n", ""),
        ("1 0,5 0,375 0,5 0,25", ""),
        ("1,0.5,0.375,0.5,0.25", ""),
        ("1 0.5 0.375 0.5 0.25 17", ""),
        ("1 0.25 0.25 0.75 0.3 0.5 0.5", ""),
        ("1 0.5 0.375 0.5 0.25 0.9 0.9 2", "kpt_shape: [1, 3]"),
    ],
)
def test_yolo_lines_as_tools_write_them(tmp_path, text, description):
    write(picture(tmp_path / "a.png").with_suffix(".txt"), text)
    write(tmp_path / "data.yaml", f"names:\n  1: '007'\n  0: no\n{description}")
    dataset = read_truth(tmp_path)
    assert (dataset.classes, dataset.truth.labels.tolist()) == (("no", "007"), [1])
    assert_allclose(dataset.truth.boxes, [CORNERS])


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("2,7,13,9,24,8,1,3,0.5\n1,8,1,1,5,5,0,3,1", "3"),
        ("2, 7, 13, 9, 24, 8, 1, 4.4, 5.5, 0", "object"),
        ("2 7 13 9 24 8 -1 -1 -1", "object"),
        ('"2";"7";"13,0";"9";"24";"8"\r\n;;;;;\r\n', "object"),
    ],
)
def test_mot_lines_as_tools_write_them(tmp_path, text, name):
    dataset = read_truth(write(tmp_path / "park.txt", text))
    truth = dataset.truth
    assert (dataset.classes, names(dataset)) == ((name,), ["park"])
    assert (truth.boxes.tolist(), truth.frames[0], truth.tracks[0]) == ([CORNERS], 1, 7)


def test_mot17_counts_each_video_once_and_takes_its_length_from_seqinfo(tmp_path):
    for detector in ("DPM", "FRCNN", "SDP"):
        write(tmp_path / f"train/MOT17-02-{detector}/gt/gt.txt", MOT_LINE.format(1))
        info = "[Sequence]\nimDir=img1\nseqLength=4\nimWidth=640\nimHeight=480\n"
        write(tmp_path / f"train/MOT17-02-{detector}/seqinfo.ini", info)
    (clip,) = read_truth(tmp_path).videos
    assert (clip.name, clip.width, len(clip.labelled)) == ("MOT17-02-FRCNN", 640, 4)
    with pytest.raises(UserError, match="lacks: train/MOT17-02-FRCNN/img1"):
        check_folder(tmp_path)


@pytest.mark.parametrize(
    ("build", "name", "text", "message"),
    [
        (as_yolo, "labels/b/9.txt", YOLO_LINE + "1 0.5 0.5", r"9\.txt, line 2: .* too few"),
        (as_yolo, "labels/b/9.txt", "\n0 24 12 24 8", r"9\.txt, line 2: .*not pixels"),
        (as_yolo, "labels/b/9.txt", "2 0.5 0.5 0.1 0.1", "line 1: class 2 has no name"),
        (as_yolo, "labels/b/9.txt", "dog 0.5 0.5 0.1 0.1", "line 1: the class is 'dog'"),
        (as_yolo, "labels/b/9.txt", "0 0.5 nan 0.1 0.1", "line 1: a coordinate is 'nan'"),
        (as_yolo, "labels/b/9.txt", "0 0.5 0.5 -0.1 0.1", "line 1: .* negative"),
        (as_yolo, "labels/b/77.txt", YOLO_LINE, r"no image for labels.b.77\.txt"),
        (as_yolo, "data.yaml", "nc: 2\nnames: [a, b", r"data\.yaml, line 2: not valid YAML"),
        (as_yolo, "data.yaml", "names: [a, a]", "class names must differ"),
        (as_mot, "b/gt/gt.txt", MOT_LINE.format(0), r"gt\.txt, line 1: the frame is 0"),
        (as_mot, "b/gt/gt.txt", MOT_LINE.format(4), "line 1: the frame is 4, but .* 1 to 3"),
        (as_mot, "b/gt/gt.txt", "1,1,5,5,-2,5,1,1,1", "line 1: .* negative"),
        (as_mot, "b/gt/gt.txt", "1,1,5,5,2,5,1,3,1", "line 1: the class is 3"),
        (as_mot, "b/gt/gt.txt", '1,1,"1,105.5",5,2,5,1,1', "line 1: left is '1,105.5'"),
        (as_mot, "b/gt/gt.txt", "1,1,5,5,5,5,2,5,5,5,1,1,1", "line 1: .* not 13"),
        (as_mot, "b/gt/labels.txt", "a\n\nb\n", r"labels\.txt, line 2: a class name is blank"),
        (as_mot, "b/seqinfo.ini", "[Sequence]\nseqLength=many", r"seqinfo\.ini: .*'many'"),
        (as_voc, "b/1.xml", xml().replace(">36<", ">2<"), r"1\.xml, object 1: .*xmax < xmin"),
        (as_voc, "b/1.xml", "<annotations/>", r"1\.xml is not VOC XML"),
        (as_coco_folder, "annotations/instances_default.json", '{"images": [\n{', "line 2"),
    ],
)
def test_malformed_labels_are_named_with_their_place(tmp_path, build, name, text, message):
    write(build(tmp_path) / name, text)
    with pytest.raises(UserError, match=message):
        read_splits(tmp_path)


@pytest.mark.parametrize(
    ("build", "name", "kind"),
    [
        (as_yolo, "labels/a/8.txt", "one image's labels"),
        (as_voc, "a/0.xml", "one image's labels"),
        (as_mot, "a/gt/gt.txt", "MOT text"),
        (as_coco_folder, "annotations/instances_default.json", "COCO JSON"),
    ],
)
def test_a_file_over_its_limit_is_refused_unread(tmp_path, monkeypatch, build, name, kind):
    monkeypatch.setitem(files.SIZE_LIMITS_MB, kind, 1)
    (build(tmp_path) / name).write_bytes(b"\xff" * 2_000_000)
    with pytest.raises(UserError, match=f"2 MB, over the limit of 1 MB for {kind}"):
        read_truth(tmp_path)
