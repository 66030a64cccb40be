"""Which classes of a test set are among those that a model trained on?

python -m benchmarks.class_overlap TEST_DATA TRAINING_DATA
"""

import argparse

from paml import load_corpus

# Pascal VOC's names for COCO's classes. They are for counting, and never for training.
VOC_SPELLINGS = {
    **{"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"},
    **{"diningtable": "dining table", "pottedplant": "potted plant"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs=2, metavar="DATA")
    tested, trained = (set(load_corpus(each).column("phrase")) for each in parser.parse_args().data)
    respelt = {name for name in tested - trained if VOC_SPELLINGS.get(name) in trained}
    groups = {"trained on": tested & trained, "trained on under another name": respelt}
    for title, names in (groups | {"not trained on": tested - trained - respelt}).items():
        print(f"{len(names)} of {len(tested)} {title}: {', '.join(sorted(names))}")


if __name__ == "__main__":
    main()
