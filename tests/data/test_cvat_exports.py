"""What CVAT does to masks, groups and video frames, in each format that it exports."""

from pathlib import Path

import pytest
from corpus_files import read, write
from exports import coco_file, cvat_file, cvat_image, write_files

from paml.data import ReadOptions, load_corpus

DOG, LEFT, RIGHT = [20, 10, 100, 60], [20, 10, 40, 30], [70, 40, 100, 60]
BOX = '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" {more}/>'


def test_masks_are_objects_and_true_crowds_are_not(folder):
    document = coco_file({"a.jpg": [("dog", DOG)] * 4})
    mask = {"iscrowd": 1, "segmentation": {"size": [100, 200], "counts": [20_000]}}
    ellipse, marked, cocos, box = document["annotations"]
    ellipse |= mask | {"attributes": {"occluded": False, "rotation": 45.0}}
    marked |= mask | {"attributes": {"is_crowd": True}}
    cocos |= mask
    box |= {"iscrowd": 1, "segmentation": [], "attributes": {}}
    corpus = load_corpus(write(folder / "boxes.json", document))
    assert (corpus.column("box"), len(corpus.background)) == ([DOG], 3)


def test_shapes_of_one_label_and_group_are_one_object(folder):
    shapes = """<polygon label="dog" group_id="1" points="20,10;40,10;40,30"/>
    <mask label="dog" group_id="1" left="70" top="40" width="30" height="20"/>"""
    for more in ('label="cat" group_id="1"', *['label="dog" group_id="0"'] * 2):
        shapes += BOX.format(*LEFT, more=more)
    other = cvat_image("c.jpg", BOX.format(*RIGHT, more='label="dog" group_id="1"'))
    files = {"annotations.xml": cvat_file(cvat_image("a.jpg", shapes) + other), "c.jpg": None}
    boxes = [box for _, _, box in read(write_files(folder, files))]
    assert boxes == [DOG, LEFT, LEFT, LEFT, RIGHT]


def track(box, *frames, more=""):
    """A frame below zero is where the track ends."""
    shapes = (BOX.format(*box, more=f'frame="{abs(n)}" outside="{int(n < 0)}"') for n in frames)
    return f'<track label="dog" {more}>{"".join(shapes)}</track>'


def test_grouped_tracks_are_one_object_in_each_frame(tmp_path):
    tracks = track(LEFT, 0, 1, more='group_id="2"') + track(RIGHT, 0, -1, more='group_id="2"')
    files = dict.fromkeys(["images/frame_000000.png", "images/frame_000001.png"])
    write_files(tmp_path, files | {"annotations.xml": cvat_file(tracks)})
    assert [box for _, _, box in read(tmp_path)] == [DOG, LEFT]


@pytest.mark.parametrize(
    ("job", "frames", "empty"),
    [
        ("", (2, 3, -4), [0, 1, 4, 5, 6]),
        ("", (1, 4, -5), [0, 5, 6]),  # only its key frames
        ("<start_frame>1</start_frame><stop_frame>5</stop_frame>", (2, -3), [1, 3, 4, 5]),
        ("<frame_filter>step=2</frame_filter>", (2, -4), [0, 4, 6]),
    ],
)
@pytest.mark.parametrize("photos", ["export/images", "elsewhere"])
def test_frames_with_no_live_track_show_no_object(tmp_path, job, frames, empty, photos):
    write_files(tmp_path / photos, {f"frame_{n:06d}.PNG": None for n in range(7)})
    content = cvat_file(f"<meta><job>{job}</job></meta>{track(DOG, *frames)}")
    options = ReadOptions(images=tmp_path / photos if photos == "elsewhere" else None)
    corpus = load_corpus(write(tmp_path / "export/annotations.xml", content), options=options)
    assert [int(Path(path).stem[6:]) for path in corpus.empty_photos] == empty


@pytest.mark.parametrize(("xml", "photos"), [("default",) * 2, ("Annotations/a", "Images/a")])
def test_labelme_xml(tmp_path, xml, photos):
    def outline(x0, y0, x1, y1):
        points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x in (x0, x1) for y in (y0, y1))
        return f"<polygon>{points}</polygon>"

    sides = "<xmin>70</xmin><ymin>40</ymin><xmax>100</xmax><ymax>60</ymax>"
    mask = f"<segm><mask>a_mask_0.png</mask><box>{sides}</box></segm>"
    turn = "<type>bounding_box</type><attributes>pose=up, rotation=90.0</attributes>"
    things = [
        mask,
        "<parts><hasparts>2</hasparts><ispartof/></parts>" + outline(*LEFT),
        "<parts><hasparts/><ispartof>1</ispartof></parts>" + mask,
        turn + outline(30, 40, 130, 60),
        "<deleted>1</deleted>" + mask,
    ]
    objects = (f"<object><name>dog</name><id>{n}</id>{t}</object>" for n, t in enumerate(things))
    head = "<filename>a.jpg</filename><imagesize><nrows>200</nrows><ncols>400</ncols></imagesize>"
    files = {f"{xml}/a.xml": f"<annotation>{head}{''.join(objects)}</annotation>"}
    write_files(tmp_path, files | {f"{photos}/a.jpg": None, f"{xml}/Masks/a_mask_0.png": None})
    boxes = [box for _, _, box in read(tmp_path)]
    assert boxes == [[35, 20, 50, 30], [10, 5, 50, 30], [35, 0, 45, 50]]  # the photo was halved
