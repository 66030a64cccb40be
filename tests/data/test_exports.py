"""What labelling tools write, on small files whose right rows are known."""

import base64
import json
import shutil
from pathlib import Path

import exports
import pytest
from corpus_files import read, triples, write, write_lines
from exports import CLASSES, FORMATS, ROWS, write_export, write_files

from paml.core.errors import PamlError
from paml.core.provenance import TrainingData
from paml.data import ReadOptions, list_splits, load_corpus, mix, split_by_photo
from paml.data.held_out import check_for_training_data

DOG = [20, 10, 100, 60]
TURNED = [70, 0, 90, 100]  # the box 30, 40, 130, 60, after a quarter turn about its centre


def background(data, split=None):
    return [
        (Path(row["image"]).name, row["box"])
        for row in load_corpus(data, split, ReadOptions(skip_bad_rows=True)).background
    ]


def boxes(data, split=None, **options):
    return [box for _, _, box in read(data, split, **options)]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_objects(tmp_path, name, caplog):
    folder = write_export(tmp_path / "pets", name)
    corpus = load_corpus(folder)
    assert sorted(triples(corpus)) == sorted(ROWS)
    assert (corpus.name, sorted(corpus.classes)) == ("pets", sorted(CLASSES))
    assert background(folder) == [
        ("empty.jpg", [0, 0, 200, 100] if name == "open_images" else None)
    ]
    assert "WARNING" not in caplog.text
    assert sorted(read(tmp_path)) == sorted(ROWS)  # one folder down, as after unzipping


@pytest.mark.parametrize("name", FORMATS)
def test_each_split_in_a_folder_of_its_own(tmp_path, name):
    for split in ("train", "valid", "test"):
        write_export(tmp_path / split, name)
    if name == "yolo":
        (tmp_path / "train/data.yaml").rename(tmp_path / "data.yaml")
    assert list_splits(tmp_path) == ["train", "val", "test"]
    corpus = load_corpus(tmp_path, "validation")
    assert sorted(triples(corpus)) == sorted(ROWS) and corpus.name == tmp_path.name
    assert all(Path(photo).is_relative_to(tmp_path / "valid") for photo in corpus.photos)
    assert len(background(tmp_path, "val")) == 1


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"odvg"}))
def test_photos_that_are_elsewhere(tmp_path, name):
    folder = write_files(tmp_path / "deep/er/pets", FORMATS[name]())
    with pytest.raises(PamlError, match="--images"):
        read(folder)
    photos = write_files(tmp_path / "shoot", dict.fromkeys(exports.OBJECTS))
    assert sorted(read(folder, images=photos)) == sorted(ROWS)


def test_a_tools_file_name_is_not_the_corpus_name_but_old_records_still_match(tmp_path):
    path = write_export(tmp_path / "chess/valid", "coco") / "_annotations.coco.json"
    assert load_corpus(path).title == "chess val"
    assert load_corpus(shutil.copy(path, path.with_name("mine.json"))).title == "mine.json"

    class Record:
        runs = property(lambda self: [self])
        data = (TrainingData("custom", "", None, "_annotations.coco.json val", 2),)

    assert check_for_training_data(Record(), load_corpus(path))


def test_the_files_that_were_read_survive_mixing_and_splitting(tmp_path):
    yolo, table = write_export(tmp_path / "a", "yolo"), write_export(tmp_path / "b", "open_images")
    (yolo / "images/b.jpg").write_bytes((yolo / "images/b.jpg").read_bytes() + b"\xff\xd9")
    corpus = mix([load_corpus(yolo / "data.yaml"), load_corpus(table / "boxes.csv")])
    wanted = {yolo / "data.yaml", yolo / "labels", *table.glob("*.csv")}
    assert wanted <= set(split_by_photo(corpus, 0.5, 0)[0].files)


LABEL = "0 0.3 0.35 0.4 0.5\n"
NAMES = "names: [dog]\n"
YOLO_LAYOUTS = {
    "roboflow": (NAMES + "train: ../train/images\nval: ../valid/images", "{}/images", "{}/labels"),
    "ultralytics": (
        NAMES + "path: /home/ann/pets\ntrain: images/train\nval: images/valid\ntest:",
        *("images/{}", "labels/{}"),
    ),
    "windows": (
        NAMES + "train: C:\\pets\\train\\images\\\nval: [C:\\pets\\valid\\images]",
        *("{}/images", "{}/labels"),
    ),
    "lists": (NAMES + "train: train.txt\nval: valid.txt", "images/{}", "labels/{}"),
    "val is only on disk": (
        NAMES + "train: train/images\nval: train/images",
        "{}/images",
        "{}/labels",
    ),
    "side by side": (NAMES, "{}", "{}"),
}


@pytest.mark.parametrize("layout", YOLO_LAYOUTS)
@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_yolo_layouts(tmp_path, layout, given):
    manifest, photos, labels = YOLO_LAYOUTS[layout]
    folder = write_files(tmp_path / "pets", {"data.yaml": manifest})
    write_files(tmp_path, {"train/images/decoy.jpg": None, "train/labels/decoy.txt": LABEL})
    for count, split in enumerate(("train", "valid", "test"), 1):
        photo = f"{photos.format(split)}/1.png"
        write_files(folder, {photo: None, f"{labels.format(split)}/1.txt": LABEL * count})
        if layout == "lists":
            write(folder / f"{split}.txt", f"/content/pets/{photo}\n")
    splits = ["train", "val", "test"]
    assert list_splits(folder / given) == splits
    for count, split in enumerate(splits, 1):
        assert read(folder / given, split) == [("1.png", "dog", DOG)] * count
    assert (
        load_corpus(folder / labels.format("valid")).describe() == "pets val: 2 phrases on 1 photo"
    )


def test_photos_without_any_labels_are_no_split(tmp_path):
    files = {"classes.txt": "dog", "train.txt": "/home/test/pets/images/a.jpg"}
    files |= {"images/a.jpg": None, "labels/a.txt": LABEL, "test/images/b.jpg": None}
    assert list_splits(write_files(tmp_path, files)) == ["train"]
    assert read(tmp_path) == [("a.jpg", "dog", DOG)]


def test_each_folders_own_list_of_classes(tmp_path):
    for split, names in (("train", "cat\ndog"), ("val", "dog\ncat")):
        write_files(tmp_path / split, {"a.jpg": None, "a.txt": LABEL, "classes.txt": names})
    assert [read(tmp_path, split)[0][1] for split in ("train", "val")] == ["cat", "dog"]


def test_darknet_as_cvat_writes_it(tmp_path):
    files = {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n",
        "obj.names": "dog\n",
        "train.txt": "data/obj_train_data/a.jpg\n",
        "obj_train_data/a.txt": LABEL,
        "obj_train_data/a.jpg": None,
    }
    write_files(tmp_path, files)
    assert read(tmp_path, "train") == read(tmp_path / "obj.data") == [("a.jpg", "dog", DOG)]


def test_a_val_that_repeats_train_is_no_split_and_our_own_labels_are_marked(tmp_path):
    manifest = NAMES + "train: images\nval: images\nmodel_labelled: true\nformat_version: "
    write_files(
        tmp_path, {"data.yaml": manifest + "1", "images/a.jpg": None, "labels/a.txt": LABEL}
    )
    assert list_splits(tmp_path) == ["train"]
    assert load_corpus(tmp_path).name == f"{tmp_path.name} (model-labelled)"
    with pytest.raises(PamlError, match="Upgrade"):
        read(write(tmp_path / "data.yaml", manifest + "99"))


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("0 0.3 0.35 0.4 0.5 0.93", ""),
        ("0.0\t0,3\t0,35\t0,4\t0,5\r", ""),
        ("0 0.1 0.1 0.5 0.3 0.2 0.6", ""),
        ("0 0.1 0.1 0.5 0.3 0.2 0.6 0.93", ""),
        ("0 0.1 0.3 0.2 0.1 0.5 0.4 0.4 0.6", ""),
        ("0 0.3 0.35 0.4 0.5 0.9 0.9 2 0 0 0", ""),
        ("0 0.3 0.35 0.4 0.5 0.9 0.9 0.8 0.8", "kpt_shape: [2, 2]"),
    ],
)
def test_yolo_confidences_polygons_oriented_boxes_and_poses(folder, line, settings):
    write_files(folder, {"data.yaml": "names: [no]\n" + settings, "a.txt": line, "b.txt": ""})
    assert read(folder) == [("a.jpg", "no", DOG)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": LABEL + "3 0.5 0.5 0.1 0.1"}, "a.txt, line 2: classes.txt has no class 3"),
        ({"a.txt": LABEL + "0 0.5 0.5 0.1"}, "line 2: the box should have 4 numbers"),
        ({"a.txt": "0 60 35 80 50"}, "line 1: its numbers should be fractions"),
        ({"data.yaml": "nc: 2\nnames: [dog]"}, "data.yaml, names: .*`nc`"),
        ({"data.yaml": "names: [dog\nnc: 1"}, "data.yaml, line 2: not valid YAML"),
    ],
)
def test_yolo_faults(folder, files, message):
    with pytest.raises(PamlError, match=message):
        read(write_files(folder, {"a.txt": LABEL, "classes.txt": "dog"} | files))


def test_vocdevkit_with_difficult_objects_and_parts(tmp_path):
    head = exports.voc_object("head", [1, 1, 9, 9]).replace("object", "part")
    thing = exports.voc_object("dog", DOG, "<difficult>1</difficult>" + head)
    files = {f"Annotations/{n}.xml": exports.voc_file(f"{n}.jpg", thing) for n in "123"}
    files |= {f"JPEGImages/{n}.jpg": None for n in "123"}
    lists = {"train": "1\n2\n", "val": "3\n", "test": "9\n", "dog_train": "1 1\n"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    write_files(tmp_path / "VOCdevkit/VOC2012", files)
    assert list_splits(tmp_path / "VOCdevkit") == ["train", "val"]
    assert read(tmp_path / "VOCdevkit", "val") == [("3.jpg", "dog", DOG)]
    assert len(read(tmp_path / "VOCdevkit/VOC2012/Annotations")) == 3


def test_a_renamed_voc_file_goes_with_its_own_photo(folder):
    thing = exports.voc_object("dog", DOG)
    files = {"a.xml": "b.jpg", "b.xml": "old.jpg", "gone.xml": "a.jpg", "1.xml": "c.jpg"}
    write_files(folder, {name: exports.voc_file(photo, thing) for name, photo in files.items()})
    write_files(folder, {"c.jpg": None, "b.jpg": None, "notes.json": {"year": 2020}})
    assert [row[0] for row in read(folder)] == ["c.jpg", "a.jpg", "b.jpg"]


def test_turned_voc_boxes(folder):
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    sides = "<cx>80</cx><cy>50</cy><w>100</w><h>20</h><angle>1.570796327</angle>"
    things = exports.voc_object("dog", [30, 40, 130, 60], turn)
    things += f"<object><name>dog</name><robndbox>{sides}</robndbox></object>"
    assert boxes(write(folder / "a.xml", exports.voc_file("a.jpg", things))) == [TURNED] * 2


def test_one_damaged_file_for_a_photo_is_a_bad_row(tmp_path):
    for name, file in (("voc", "b.xml"), ("labelme", "b.json")):
        folder = write_export(tmp_path / name, name)
        write(folder / file, (folder / file).read_bytes()[:50])
        with pytest.raises(PamlError, match=f"{file}: .*not valid"):
            read(folder)
        assert read(folder, skip_bad_rows=True) == ROWS[:2]


def test_cvat_shapes(folder, caplog):
    shapes = """<box label="a" xtl="30" ytl="40" xbr="130" ybr="60" rotation="90"/>
    <ellipse label="a" cx="80" cy="50" rx="50" ry="10" rotation="90"/>
    <polygon label="a" points="20,10;100,30;50,60"/><tag label="indoors"/>
    <mask label="a" rle="1, 2" left="20" top="10" width="80" height="50"/>
    <points label="a" points="5,5"/>"""
    path = write(folder / "annotations.xml", exports.cvat_file(exports.cvat_image("a.jpg", shapes)))
    assert boxes(path) == [TURNED, TURNED, DOG, DOG]
    assert "1 shape left out" in caplog.text


def test_cvat_subsets_and_tracks(tmp_path):
    box = '<box label="dog" xtl="20" ytl="10" xbr="100" ybr="60" {}/>'
    subsets = ("Train", "Validation")
    images = "".join(exports.cvat_image("1.png", box.format(""), f'subset="{s}"') for s in subsets)
    write_files(tmp_path, {f"images/{subset}/1.png": None for subset in subsets})
    write(tmp_path / "annotations.xml", exports.cvat_file(images))
    assert load_corpus(tmp_path, "val").photos == [str(tmp_path / "images/Validation/1.png")]

    track = box.format('frame="7" outside="0"') + box.format('frame="8" outside="1"')
    write(tmp_path / "annotations.xml", exports.cvat_file(f'<track label="dog">{track}</track>'))
    write_files(tmp_path, {"images/frame_000007.PNG": None})
    assert read(tmp_path) == [("frame_000007.PNG", "dog", DOG)]


def test_labelme_shapes_groups_and_an_embedded_photo(folder, caplog):
    shapes = [
        {"label": "ball", "points": [[50, 50], [53, 54]], "shape_type": "circle"},
        {"label": "dog", "points": [[20, 10], [30, 10], [30, 20]], "group_id": 0},
        {"label": "dog", "points": [[90, 50], [100, 50], [90, 60]], "group_id": 0},
        {"label": "nose", "points": [[5, 5]], "shape_type": "point"},
    ]
    document = exports.labelme_file("..\\gone\\x.jpg", shapes)
    document["imageData"] = base64.b64encode((folder / "a.jpg").read_bytes()).decode()
    assert boxes(write(folder / "x.json", document)) == [[45, 45, 55, 55], DOG]
    assert "1 shape left out" in caplog.text


def studio_task(photo, annotations=(), predictions=()):
    data = {"image": f"/data/local-files/?d={photo}"}
    return {"data": data, "annotations": list(annotations), "predictions": list(predictions)}


def test_label_studio_takes_what_people_did_and_predictions_only_without_that(folder, caplog):
    guess, answer = (exports.studio_answer([(name, DOG)]) for name in ("cat", "dog"))
    tasks = [
        studio_task("a.jpg", [answer, guess | {"was_cancelled": True}], [guess]),
        studio_task("b.jpg", [], [guess]),
        studio_task("b.jpg", [{"result": [], "was_cancelled": True}], [17]),
    ]
    corpus = load_corpus(path := write(folder / "tasks.json", tasks))
    assert (triples(corpus), corpus.name) == ([("a.jpg", "dog", DOG)], "tasks.json")
    assert background(path) == [] and "2 tasks left out" in caplog.text

    corpus = load_corpus(write(path, [studio_task("a.jpg", [], [guess])]))
    assert (corpus.column("phrase"), corpus.name) == (["cat"], "tasks.json (model-labelled)")


def test_tasks_of_ours_say_where_their_photos_are(tmp_path):
    task = studio_task("shoot/a.jpg", [exports.studio_answer([("dog", DOG)])])
    task["meta"] = {"format_version": 1, "photo_folder": "../shoot"}
    write_files(tmp_path, {"out/done.json": [task], "shoot/a.jpg": None})
    assert read(tmp_path / "out/done.json") == [("a.jpg", "dog", DOG)]


def test_stored_yolo_labels_open():
    corpus = load_corpus(Path(__file__).parents[1] / "stored/labels-yolo-1")
    assert corpus.name == "labels-yolo-1 (model-labelled)"
    assert triples(corpus) == [("a.png", "café: no", DOG)]


def test_label_studio_shapes(folder):
    plain = {"x": 10, "y": 10, "width": 40, "height": 50}
    values = [
        {"x": 45, "y": 0, "width": 50, "height": 20, "rotation": 90, "rectanglelabels": ["a"]},
        {"x": 40, "y": 50, "radiusX": 25, "radiusY": 10, "rotation": 90, "ellipselabels": ["a"]},
        {"points": [[10, 10], [50, 30], [20, 60]], "polygonlabels": ["a"]},
        {"x": 50, "y": 60, "width": -40, "height": -50, "rectanglelabels": ["a"]},
        *(plain, plain | {"labels": ["a"]}),
        {"choices": ["indoors"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]},
    ]
    answer = {"result": [exports.STUDIO_SIZE | {"value": value} for value in values]}
    path = write(folder / "tasks.json", [studio_task("a.jpg", [answer])])
    assert boxes(path) == [TURNED, TURNED, DOG, DOG, DOG]


def test_label_studio_csv_takes_a_tasks_last_annotation(folder):
    def cell(name):
        return json.dumps([exports.STUDIO_SIZE | exports.studio_value(name, DOG)]).replace(
            '"', '""'
        )

    rows = "annotation_id,id,image,label\n,1,b.jpg,\n"
    rows += f'1,2,a.jpg,"{cell("cat")}"\n2,2,a.jpg,"{cell("dog")}"'
    assert read(write(folder / "tasks.csv", rows)) == [("a.jpg", "dog", DOG)]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((1, "2031-05-01T08:00:00Z"), (2, "2031-06-01T08:00:00Z")),
        ((2, "2031-05-01T08:00:00Z"), (1, "2031-05-01T08:00:00.5Z")),  # corrected since
        ((9, "1/5/31 8:00"), (10, "1/6/31 8:00")),
        ((9, None), (10, None)),
    ],
)
def test_label_studio_takes_the_newest_answer_in_any_order(folder, old, new, order):
    answers = [("cat", *old), ("dog", *new)][::order]
    full = [exports.studio_answer([(name, DOG)], id=n, updated_at=at) for name, n, at in answers]
    short = [
        {"image": "a.jpg", "id": 1, "annotation_id": number, "updated_at": time}
        | {"label": [exports.STUDIO_SIZE | exports.studio_value(name, DOG)]}
        for name, number, time in answers
    ]
    for tasks in (short, [studio_task("a.jpg", full)]):
        assert read(write(folder / "tasks.json", tasks)) == [("a.jpg", "dog", DOG)]


def test_open_images_needs_the_names_of_its_classes(tmp_path):
    (write_export(tmp_path, "open_images") / "class-descriptions-boxable.csv").unlink()
    with pytest.raises(PamlError, match="class-descriptions-boxable"):
        read(tmp_path)


def test_objects_with_corners_numbered_classes_or_uneven_lists(folder, caplog):
    line = {"file_name": "a.jpg", "objects": {"bbox": [DOG], "categories": [1]}}
    path = write_lines(folder / "metadata.jsonl", [line])
    assert read(path, box_format="xyxy") == [("a.jpg", "1", DOG)] and "classes.txt" in caplog.text
    write(folder / "classes.txt", "cat\ndog\n")
    assert read(path, box_format="xyxy") == [("a.jpg", "dog", DOG)]
    write_lines(path, [line, line | {"objects": {"bbox": [DOG], "categories": []}}])
    with pytest.raises(PamlError, match="line 2: the lists in its objects differ"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", [{"image": "a.jpg", "annotations": []}], "CreateML"),
        ("a.json", {"a.jpg123": {"filename": "a.jpg", "regions": []}}, "VGG Image Annotator"),
        ("a.json", {"tags": [], "size": {}, "objects": []}, "Supervisely"),
        ("a.xml", "<dataset><images/></dataset>", "XML .* <dataset>"),
        ("train/a.tfrecord", b"\x10\0\0\0", "TFRecord"),
        ("label_2/a.txt", "Car" + " 0.0" * 14, "KITTI"),
        ("_annotations.txt", "a.jpg 20,10,100,60,0", "Keras YOLO"),
        ("export.zip", b"PK\x05\x06" + bytes(18), "Unzip it"),
        ("labels/a.txt", LABEL, "YOLO"),
    ],
)
def test_a_format_that_cannot_be_read_is_named(folder, name, content, message):
    for data in (write(folder / name, content), folder):
        with pytest.raises(PamlError, match=message):
            read(data)
