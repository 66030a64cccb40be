import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from paml.core.errors import PamlError
from paml.core.results import RESULTS_FILE, read_results, store_result
from paml.grounding.results import RESULT_TYPES, AccuracyResult

WHOLE = AccuracyResult(
    corpus_key="refcoco",
    corpus_name="RefCOCO",
    split="val",
    description="RefCOCO val",
    is_subset=False,
    count=9,
    photos=3,
    accuracy=50,
    interval=[40, 60],
    accuracy_75=25,
    mean_iou=0.5,
)
OWN = replace(WHOLE, corpus_key="custom", corpus_name="boxes.csv", split=None, data_digest="a")


def stored(folder, *results):
    for result in results:
        store_result(folder, "weights", result, RESULT_TYPES)
    return read_results(folder, "weights", RESULT_TYPES)


def test_a_folder_starts_with_no_results(tmp_path):
    assert stored(tmp_path) == []


@pytest.mark.parametrize("first", [WHOLE, OWN])
def test_a_result_replaces_one_on_the_same_data(tmp_path, first):
    again = replace(first, accuracy=51.25, interval=None)
    assert stored(tmp_path, first, again) == [again]


@pytest.mark.parametrize(
    "results",
    [
        [WHOLE, replace(WHOLE, split="testA")],
        [WHOLE, replace(WHOLE, is_subset=True)],
        [replace(WHOLE, corpus_key="refcocog"), replace(WHOLE, corpus_key="refcocog-umd")],
        [OWN, replace(OWN, data_digest="b")],
    ],
)
def test_results_on_other_data_are_kept(tmp_path, results):
    assert stored(tmp_path, *results) == results


def test_results_of_other_weights_are_refused_and_then_dropped(tmp_path, caplog):
    store_result(tmp_path, "older weights", WHOLE, RESULT_TYPES)
    with pytest.raises(PamlError, match="other weights"):
        read_results(tmp_path, "weights", RESULT_TYPES)
    assert stored(tmp_path, OWN) == [OWN]
    assert "dropped" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 1, "wei', "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 1, "weights": "weights", "results": [{"count": 1}]}', "damaged"),
        (json.dumps({"format_version": 4}), "newer"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(tmp_path, text, message):
    (tmp_path / RESULTS_FILE).write_text(text)
    for results in ([], [WHOLE]):
        with pytest.raises(PamlError, match=f"{RESULTS_FILE}.*{message}"):
            stored(tmp_path, *results)
    assert (tmp_path / RESULTS_FILE).read_text() == text


def test_an_old_file_is_read_and_written_again_in_the_newest_format(tmp_path):
    path = tmp_path / RESULTS_FILE
    old = {"format_version": 1, "weights": "weights", "results": [asdict(WHOLE)]}
    path.write_text(json.dumps(old))
    assert stored(tmp_path, OWN) == [WHOLE, OWN]
    assert json.loads(path.read_text())["format_version"] == 3


def test_a_wrong_value_is_named_with_its_cause(tmp_path):
    store_result(tmp_path, "weights", replace(WHOLE, accuracy="high"), RESULT_TYPES)
    with pytest.raises(PamlError, match=f"{RESULTS_FILE}.*accuracy cannot be 'high': .*float"):
        stored(tmp_path)


def test_results_that_are_stored_at_once_are_all_kept(tmp_path):
    results = [replace(WHOLE, split=f"split {number}") for number in range(6)]
    with ThreadPoolExecutor(len(results)) as pool:
        list(pool.map(lambda own: store_result(tmp_path, "weights", own, RESULT_TYPES), results))
    assert sorted(stored(tmp_path), key=lambda result: result.split) == results
    assert [path.name for path in tmp_path.iterdir()] == [RESULTS_FILE]
