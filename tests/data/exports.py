"""Three objects on two photos, and a photo with none, as each labelling tool writes them."""

import json

from corpus_files import write, write_photo

CLASSES = ["dog", "café cat"]
OBJECTS = {
    "a.jpg": [("dog", [20, 10, 100, 60]), ("café cat", [120, 50, 160, 90])],
    "b.jpg": [("dog", [0, 0, 50, 100])],
    "empty.jpg": [],
}
ROWS = [(photo, name, box) for photo, things in OBJECTS.items() for name, box in things]
SIZE = {"width": 200, "height": 100}


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def lines(values):
    return "".join(f"{value}\n" for value in values)


def yolo_labels(things):
    return lines(
        f"{CLASSES.index(name)} {(x0 + x1) / 400} {(y0 + y1) / 200} {(x1 - x0) / 200} "
        f"{(y1 - y0) / 100}"
        for name, (x0, y0, x1, y1) in things
    )


def yolo():
    labels = {f"labels/{photo[:-4]}.txt": yolo_labels(things) for photo, things in OBJECTS.items()}
    return {"data.yaml": "nc: 2\nnames:\n  0: dog\n  1: café cat\n"} | labels


def darknet():
    labels = {f"{photo[:-4]}.txt": yolo_labels(things) for photo, things in OBJECTS.items()}
    return labels | {"obj.names": lines(CLASSES)}


def voc_object(name, box, more=""):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    return f"<object><name>{name}</name>{more}<bndbox>{bndbox}</bndbox></object>\n"


def voc_file(photo, objects):
    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation>\n<filename>{photo}</filename>\n{size}\n{objects}</annotation>\n"


def voc():
    return {
        f"{photo[:-4]}.xml": voc_file(photo, "".join(voc_object(*thing) for thing in things))
        for photo, things in OBJECTS.items()
    }


def cvat_image(photo, shapes, more=""):
    return f'<image name="{photo}" width="200" height="100" {more}>\n{shapes}</image>\n'


def cvat_file(entries):
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{entries}</annotations>\n'


def cvat():
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = (
        cvat_image(photo, lines(box.format(name, *sides) for name, sides in things))
        for photo, things in OBJECTS.items()
    )
    return {"annotations.xml": cvat_file("".join(images))}


def labelme_file(photo, shapes):
    return {"shapes": shapes, "imagePath": photo, "imageWidth": 200, "imageHeight": 100}


def labelme():
    def shape(name, box):  # dragged from the bottom right
        return {"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"}

    return {
        f"{photo[:-4]}.json": labelme_file(photo, [shape(*thing) for thing in things])
        for photo, things in OBJECTS.items()
    }


STUDIO_SIZE = {"original_width": 200, "original_height": 100}


def studio_value(name, box):
    x, y, width, height = xywh(box)
    return {"x": x / 2, "y": y, "width": width / 2, "height": height, "rectanglelabels": [name]}


def studio_answer(things, **more):
    return {"result": [STUDIO_SIZE | {"value": studio_value(*thing)} for thing in things]} | more


def label_studio():
    tasks = [
        {
            "data": {"image": f"/data/upload/3/0f6142fb-{photo}"},
            "annotations": [studio_answer(each)],
        }
        for photo, each in OBJECTS.items()
    ]
    return {"project-3.json": tasks}


def label_studio_min():
    tasks = [
        {"picture": f"/data/local-files/?d=shoot/{photo}", "id": number, "annotation_id": number}
        | ({"label": [STUDIO_SIZE | studio_value(*thing) for thing in things]} if things else {})
        for number, (photo, things) in enumerate(reversed(OBJECTS.items()), 1)
    ]
    return {"project-3.json": tasks}


def coco_file(objects=OBJECTS):
    things = [(photo, *thing) for photo, each in enumerate(objects.values()) for thing in each]
    return {
        "images": [{"id": n, "file_name": photo} | SIZE for n, photo in enumerate(objects)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["pets", *CLASSES])],
        "annotations": [
            {"id": n, "image_id": photo, "category_id": CLASSES.index(name) + 1, "bbox": xywh(box)}
            for n, (photo, name, box) in enumerate(things)
        ],
    }


def coco():
    return {"_annotations.coco.json": coco_file()}


def tensorflow_csv():
    rows = [f"{photo},200,100,{name},{','.join(map(str, box))}" for photo, name, box in ROWS]
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    return {"_annotations.csv": lines([header, *rows, "empty.jpg,200,100,,,,,"])}


def open_images():
    rows = [
        f"{photo[:-4]},/m/0{CLASSES.index(name)},1,{x0 / 200},{x1 / 200},{y0 / 100},{y1 / 100},0"
        for photo, name, (x0, y0, x1, y1) in ROWS
    ]
    header = "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"
    return {
        "boxes.csv": lines([header, *rows, "empty,/m/00,1,0,1,0,1,1"]),
        "class-descriptions-boxable.csv": "/m/00,dog\n/m/01,café cat\n",
    }


def imagefolder():
    def objects(things):
        return {"bbox": [xywh(box) for _, box in things], "category": [name for name, _ in things]}

    photos = ({"file_name": photo, "objects": objects(each)} for photo, each in OBJECTS.items())
    return {"metadata.jsonl": lines(map(json.dumps, photos))}


def odvg():
    def instances(things):
        return {"instances": [{"category": name, "bbox": box} for name, box in things]}

    photos = ({"filename": photo, "detection": instances(each)} for photo, each in OBJECTS.items())
    return {"odvg.jsonl": lines(map(json.dumps, photos))}


def ndjson():
    def photo(name, things):
        rows = [list(map(float, row.split())) for row in yolo_labels(things).splitlines()]
        return {"type": "image", "file": name, "annotations": {"boxes": rows}} | SIZE

    header = {"type": "dataset", "task": "detect", "class_names": dict(enumerate(CLASSES))}
    records = [header, *(photo(*each) for each in OBJECTS.items())]
    return {"pets.ndjson": lines(map(json.dumps, records))}


FORMATS = {
    make.__name__: make
    for make in (
        *(yolo, darknet, voc, cvat, labelme, label_studio, label_studio_min),
        *(coco, tensorflow_csv, open_images, imagefolder, odvg, ndjson),
    )
}


def write_export(folder, name):
    for photo in OBJECTS:
        write_photo(folder / ("images" if name == "yolo" else "") / photo)
    return write_files(folder, FORMATS[name]())


def write_files(folder, files):
    """A photo's content is None."""
    for name, content in files.items():
        write_photo(folder / name) if content is None else write(folder / name, content)
    return folder
