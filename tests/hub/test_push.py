"""`push_to_hub.py` with the real client, against a loopback Hub."""

import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
import torch
from card_support import add_result, snippet, training
from huggingface_hub import ModelCard, close_session, constants
from loopback_hub import READ_TOKEN, LoopbackHub, Repo

import push_to_hub
from paml.core.files import cache_dir
from paml.core.models import save_model
from paml.grounding import probe
from paml.grounding.loading import load_model
from paml.hub import staging
from support import free_port, run_python, squares, tiny_model, tiny_processor

REPO_ID = "ada/finder"
CLEAN_PROCESS = staging._run_in_clean_process

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client's own


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with LoopbackHub() as hub:
        for name, value in hub.environment(tmp_path / "home").items():
            monkeypatch.setenv(name, value)
        # The client read its variables when it was imported.
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        allow_only(hub.server_address, monkeypatch)
        yield hub


def allow_only(address, monkeypatch):
    """Fail before connecting, should the client keep the real Hub's address anywhere else."""
    connect = socket.create_connection

    def guarded(target, *arguments, **options):
        if target != address:
            pytest.fail(f"the client tried to reach {target}")
        return connect(target, *arguments, **options)

    monkeypatch.setattr(socket, "create_connection", guarded)
    close_session()


@pytest.fixture
def model(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "run")


@pytest.fixture
def push(model, monkeypatch, capsys):
    """Push `model`. The clean process takes seconds to start, so a load here stands in for it."""

    def ground_here(_, __, folder, photo):
        return probe.installed(*load_model(folder), photo)

    def run(*options, repo_id=REPO_ID):
        status = push_to_hub.main([str(model), repo_id, *options])
        return status, *capsys.readouterr()

    monkeypatch.setattr(staging, "_run_in_clean_process", ground_here)
    return run


def failure(outcome):
    status, out, err = outcome
    assert (status, out) == (1, "")
    assert err.count("error: ") == 1 and "Traceback" not in err
    return err.splitlines()[-1]


def card_on(hub, revision="main"):
    return ModelCard(hub.repos[REPO_ID].files(revision)["README.md"].decode())


def test_one_commit_holds_the_model_and_nothing_else_of_the_run(push, hub, model, tiny_folder):
    add_result(model)
    training().write(model)
    (model / "logs").mkdir()
    for name in ("checkpoint.safetensors", "logs/events", "notes.txt", "modeling_paml.py"):
        (model / name).write_text("not for the Hub")
    status, out, _ = push()

    repo = hub.repos[REPO_ID]
    assert (status, out) == (0, f"{hub.url}/{REPO_ID}/commit/{repo.refs['main']}\n")
    assert hub.requests.count("commit") == 1 and not repo.private
    records = {".gitattributes", "README.md", "results.json", "training.json"}
    assert set(repo.files()) == {file.name for file in tiny_folder.iterdir()} | records
    for content in repo.files().values():
        assert b"not for the Hub" not in content and str(model.parent).encode() not in content


def test_pushing_again_changes_nothing(push, hub):
    assert push()[:2] == push()[:2]
    assert hub.requests.count("commit") == 1


def test_a_name_alone_goes_under_the_tokens_owner(push, hub):
    assert push(repo_id="finder")[0] == 0
    assert repr(REPO_ID) in snippet(card_on(hub).text)


def test_new_weights_leave_nothing_of_the_old_model(push, hub, model):
    add_result(model)
    push()
    repo = hub.repos[REPO_ID]
    stale = ["head.safetensors", "model.safetensors.index.json", "adapter_config.json"]
    own = ["demo.png", "handler.py", "onnx/model.safetensors", "old/model.index.json"]
    repo.edit(dict.fromkeys([*stale, *own, "modeling_old.py"], b"?"))
    before = repo.files()

    (model / "results.json").unlink()
    save_model(tiny_model(seed=1), tiny_processor(), model)
    assert push()[0] == 0
    assert set(before) - set(repo.files()) == {*stale, "modeling_old.py", "results.json"}
    assert repo.files()["model.safetensors"] != before["model.safetensors"]
    assert card_on(hub).data.eval_results is None


def test_private_makes_a_private_repository_which_stays_so(push, hub):
    assert push("--private")[0] == push("--private")[0] == push()[0] == 0
    assert hub.repos[REPO_ID].private


@pytest.mark.parametrize("options", [(), ("--revision", "new"), ("--create-pr",)])
def test_private_never_uploads_to_a_public_repository(push, hub, options):
    hub.repos[REPO_ID] = Repo(private=False)
    assert "exists and is public" in failure(push("--private", *options))
    assert set(hub.requests) == {"whoami", "info"}


def test_a_revision_is_a_branch_that_is_made_when_needed(push, hub, model):
    assert push("--revision", "try/one")[0] == 0
    add_result(model)
    assert push("--revision", "try/one")[0] == push("--revision", "two")[0] == 0
    repo = hub.repos[REPO_ID]
    assert set(repo.files()) == {".gitattributes"}
    assert "results.json" in repo.files("try/one") and "results.json" in repo.files("two")
    assert "revision='two'" in snippet(card_on(hub, "two").text)


def test_a_pull_request_is_opened_and_updated(push, hub, model):
    repo = hub.repos[REPO_ID] = Repo()
    assert push("--create-pr")[:2] == (0, f"{hub.url}/{REPO_ID}/discussions/1\n")
    add_result(model)
    assert push("--revision", "refs/pr/1")[0] == 0
    assert set(repo.refs) == {"main", "refs/pr/1"} and set(repo.files()) == {".gitattributes"}
    card = card_on(hub, "refs/pr/1")
    assert card.data.eval_results and "revision" not in snippet(card.text)
    assert "it has no refs/pr/2" in failure(push("--revision", "refs/pr/2"))


def test_a_pull_request_can_be_against_a_branch(push, hub):
    assert push("--revision", "next", "--create-pr")[0] == 0
    repo = hub.repos[REPO_ID]
    assert "config.json" in repo.files("refs/pr/1") and "config.json" not in repo.files("next")


def test_a_dry_run_needs_no_token_and_shows_what_a_push_sends(push, hub, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("HF_TOKEN")
        status, out, _ = push("--dry-run")
    assert status == 0 and not hub.requests
    push()
    listing, _, card = out.partition("\n\n")
    files = dict(hub.repos[REPO_ID].files())
    del files[".gitattributes"]
    sizes = {name: size for size, name in map(str.split, listing.splitlines())}
    assert sizes == {name: f"{len(content):,}" for name, content in files.items()}
    assert card == files["README.md"].decode()


def test_what_was_written_on_the_hub_is_kept(push, hub, model):
    repo = hub.repos[REPO_ID] = Repo()
    repo.edit({"README.md": b"---\nlicense: cc-by-nc-4.0\n---\n"})
    push()
    repo.edit({"README.md": repo.files()["README.md"] + b"\nAsk Ada.\n"})
    add_result(model)
    status, _, err = push()
    card = card_on(hub)
    assert status == 0 and "warning" not in err
    assert card.data.license == "cc-by-nc-4.0" and card.data.eval_results
    assert card.text.endswith("\nAsk Ada.\n")


def test_choices_for_the_card_last_until_they_are_changed(push, hub, model, tmp_path):
    squares(0)[0].save(photo := tmp_path / "photo.png")
    sample = "--sample", str(photo), "--sample-phrase", "red"
    assert push("--data-name", "Squares", "--license", "mit", *sample)[0] == 0
    repo = hub.repos[REPO_ID]
    first = repo.files()
    assert push()[0] == 0 and repo.files() == first and "paml-sample.jpg" in first

    assert "warning" not in push("--license", "cc-by-4.0")[2]
    card = card_on(hub)
    assert card.data.license == "cc-by-4.0" and "trained on Squares." in card.text
    assert "Earlier weights" not in card.text

    save_model(tiny_model(seed=1), tiny_processor(), model)
    assert "earlier weights made the card's sample" in push()[2]
    assert "Earlier weights of this model made this picture" in card_on(hub).text
    repo.record("main", {name: file for name, file in repo.files().items() if ".jpg" not in name})
    assert push()[0] == 0 and "sample" not in repo.files()["README.md"].decode()


def test_a_push_holds_its_repository_and_leaves_no_files_however_it_ends(push, hub, monkeypatch):
    uploads, ground, second = cache_dir() / "uploads", staging._run_in_clean_process, []

    def stop_meanwhile(*_):
        second.append(push())
        signal.raise_signal(signal.SIGTERM)

    (uploads / "ada--finder" / "model").mkdir(parents=True)  # as a killed push leaves it
    monkeypatch.setattr(staging, "_run_in_clean_process", stop_meanwhile)
    with pytest.raises(SystemExit):
        push()
    assert "another process is writing it" in failure(*second)
    assert not hub.repos and not list(uploads.glob("*"))
    monkeypatch.setattr(staging, "_run_in_clean_process", ground)
    assert push()[0] == 0 and not list(uploads.glob("*"))


def test_the_folders_own_text_replaces_the_hubs_with_a_warning(push, hub, model):
    hub.repos[REPO_ID] = Repo()
    hub.repos[REPO_ID].edit({"README.md": b"---\nlicense: mit\n---\nFrom the Hub."})
    (model / "README.md").write_text("From the folder.")
    assert "replaces the Hub card's own text" in push()[2]
    assert "From the folder." in card_on(hub).text and card_on(hub).data.license == "mit"
    assert "warning" not in push()[2]


def test_an_edit_inside_the_hubs_generated_text_stops_the_push(push, hub):
    push()
    repo = hub.repos[REPO_ID]
    repo.edit({"README.md": repo.files()["README.md"].replace(b"## Limits", b"## Caveats")})
    assert "README.md on the Hub: the part that PAML writes" in failure(push())
    assert hub.requests.count("commit") == 1


def test_a_change_on_the_hub_during_the_push_is_not_overwritten(push, hub, monkeypatch):
    repo = hub.repos[REPO_ID] = Repo()
    ground = staging._run_in_clean_process

    def edit_meanwhile(*arguments):
        repo.edit({"README.md": b"Just written."})
        return ground(*arguments)

    monkeypatch.setattr(staging, "_run_in_clean_process", edit_meanwhile)
    assert "changed on the Hub while this ran" in failure(push())
    assert repo.files()["README.md"] == b"Just written."


@pytest.mark.parametrize(
    ("token", "message"), [("", "no Hugging Face token"), ("hf_wrong", "refused the token")]
)
def test_a_missing_or_refused_token_gets_one_line(hub, model, tmp_path, token, message):
    env = hub.environment(tmp_path / "home", token)
    process = run_python("push_to_hub.py", model, REPO_ID, env=env, check=False)
    assert process.returncode == 1 and process.stderr.count("\n") == 1
    assert message in process.stderr and "hf auth login" in process.stderr
    assert "hf_wrong" not in process.stderr and not hub.repos


def test_a_read_only_token_is_told_apart(push, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    assert "may not write there (You need a token with write access)" in failure(push())


@pytest.mark.parametrize(
    ("when", "route"),
    [
        ("drop_before", "whoami"),
        ("drop_after", "create"),
        ("drop_before", "store"),
        ("drop_before", "commit"),
        ("drop_after", "commit"),
    ],
)
def test_after_a_dropped_connection_a_second_run_finishes(push, hub, monkeypatch, when, route):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's own retries
    setattr(hub, when, route)
    message = failure(push("--private"))
    assert "the connection to the Hub failed" in message and "run this again" in message
    setattr(hub, when, None)
    assert push("--private")[0] == 0
    repo = hub.repos[REPO_ID]
    assert repo.private and len(repo.commits) == 2 and "model.safetensors" in repo.files()


def test_offline_mode_is_named(push, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in failure(push())


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_a_bad_repository_id_is_refused(push, hub, options):
    assert "not a repository id" in failure(push(*options, repo_id="a/b/c d"))
    assert not hub.requests


def test_an_export_that_needs_this_package_is_not_uploaded(push, hub, monkeypatch):
    def save_with_an_import(model, processor, folder):
        save_model(model, processor, folder)
        with (folder / "grid_decoder.py").open("a") as file:
            file.write("__import__('paml')\n")

    monkeypatch.setenv("PYTHONPATH", str(Path(staging.__file__).parents[2]))
    monkeypatch.setattr("paml.hub.export.save_model", save_with_an_import)
    monkeypatch.setattr(staging, "_run_in_clean_process", CLEAN_PROCESS)
    assert "does not load in a clean process (ModuleNotFoundError" in failure(push())
    assert not hub.repos


@pytest.mark.parametrize(("seed", "shift"), [(1, 0), (0, 0.1)], ids=["boxes", "scores"])
def test_an_export_with_other_answers_is_not_uploaded(push, hub, monkeypatch, seed, shift):
    def save_another(_, processor, folder):
        other = tiny_model(seed)
        other.scorer.calibration[1] += shift
        save_model(other, processor, folder)

    monkeypatch.setattr("paml.hub.export.save_model", save_another)
    assert "its boxes or scores move by" in failure(push())
    assert not hub.repos


def test_damaged_weights_are_not_uploaded(push, hub, model):
    damaged = tiny_model()
    torch.nn.init.constant_(damaged.decoder.first_query, torch.nan)
    save_model(damaged, tiny_processor(), model)
    assert "so it is damaged" in failure(push())
    assert not hub.repos


def test_help_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; import push_to_hub; push_to_hub.main()"
    assert "--create-pr" in run_python("-c", program, "--help").stdout


def test_a_captioner_is_checked_in_a_clean_process_and_published(hub, tiny_captioner_folder):
    assert push_to_hub.main([str(tiny_captioner_folder), REPO_ID]) == 0
    files = hub.repos[REPO_ID].files()
    assert {"modeling_oscar.py", "processing_oscar.py", "model.safetensors"} <= files.keys()
    assert ModelCard(files["README.md"].decode()).data.pipeline_tag == "image-to-text"


def test_a_space_tells_of_the_paid_plan_before_the_export_and_when_refused(hub, push):
    hub.has_paid_plan = False
    outcome = push("--space")
    assert "needs a paid Hugging Face plan" in outcome[2].partition("Loading the export")[0]
    assert failure(outcome).startswith(f"error: {REPO_ID}: the Hub asks for payment. Creating a")
    assert not hub.repos


def test_a_space_serves_the_demo_from_its_own_files(hub, push, tmp_path):
    def built_in():
        return {name.split("/")[2] for name in repo.files() if name.endswith("head.safetensors")}

    assert push("--space", "--with-captioner", "--license", "mit", "--data-name", "Squares")[0] == 0
    repo = hub.repos[REPO_ID]
    assert built_in() == {"captioner"} and b"non-commercial" in repo.files()["README.md"]
    repo.edit({"paml/gone.py": b"", "notes.txt": b"mine"})
    assert push("--space")[0] == 0
    card = ModelCard(repo.files()["README.md"].decode())
    assert (repo.sdk, card.data.sdk, card.data.app_file) == ("gradio", "gradio", "app.py")
    own = ModelCard(repo.files()["model/README.md"].decode())
    assert card.data.license == own.data.license == "mit" and "on Squares." in own.text
    assert not built_in() and "non-commercial" not in card.text
    assert {"paml/core/example.jpg", "paml/processing/photos.py"} <= repo.files().keys()
    assert "notes.txt" in repo.files() and "paml/gone.py" not in repo.files()

    for name, content in repo.files().items():
        (tmp_path / "space" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "space" / name).write_bytes(content)
    script = """if True:
        import runpy, sys, urllib.request, gradio
        sys.modules.update(dict.fromkeys(["datasets", "accelerate", "matplotlib", "sklearn"]))
        fetch = lambda page: print(urllib.request.urlopen(page.local_url + "config").read())
        gradio.Blocks.block_thread = fetch
        runpy.run_path("app.py")
        print(*(sys.modules[n].__file__ for n in ("paml", "paml.processing", "modeling_paml")))
    """
    environment = {"GRADIO_SERVER_PORT": free_port(), "GRADIO_ANALYTICS_ENABLED": "False"}
    out = run_python("-c", script, cwd=tmp_path / "space", env=environment).stdout
    assert "Every instance" in out and out.splitlines()[-1].count(str(tmp_path / "space")) == 3
