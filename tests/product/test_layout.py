"""Imports go one way, and the files that travel with the weights stay able to."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name as absolute_name
from pkgutil import resolve_name

import pytest

from paml.kinds import KINDS, default_recipe, find_task
from paml.training.recipe import TASKS, load_recipe
from paml.training.task import Task
from support import ROOT

ALLOWED = {
    "modeling_paml": {"torch", "transformers", "huggingface_hub"},
    "processing": {"torch", "transformers", "huggingface_hub", "numpy", "PIL"},
}
# A part imports only parts on lower lines, and never its neighbour on the same line.
ORDER = [
    ["train_accelerate", "push_to_hub", "paml.__main__", "paml.weights"],
    ["paml.cli"],
    ["paml.apps", "paml.hub"],
    ["paml.kinds"],
    ["paml.grounding", "paml.captioning"],
    ["paml.training", "paml.segmentation"],
    ["paml.data"],
    ["paml.core"],
    ["modeling_paml", "paml.processing"],
]
LINES = {part: line for line, parts in enumerate(ORDER) for part in parts}
FILES = [
    *(path for name in ("paml", *ALLOWED) for path in (ROOT / name).rglob("*.py")),
    *ROOT.glob("*.py"),
]


def installed_name(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    return f"paml.{name}" if name.startswith("processing.") else name


MODULES = {installed_name(path).removesuffix(".__init__"): path for path in FILES}


def part_of(module):
    [part] = [part for part in LINES if f"{module}.".startswith(f"{part}.")]
    return part


def own_imports(module):
    """Late imports count too, and so do those made only for type checking."""
    path = MODULES[module]
    package = installed_name(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            source = absolute_name("." * node.level + (node.module or ""), package)
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from MODULES.keys() & {name if name in MODULES else source for name in names}


def imports(path):
    """Yield each import's (number of leading dots, dotted name)."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""


@pytest.mark.parametrize("package", ALLOWED)
def test_travelling_files_import_only_their_siblings_and_the_basics(package):
    for path in (ROOT / package).rglob("*.py"):
        assert path.parent.name == package
        for dots, name in imports(path):
            if dots:
                assert dots == 1 and (ROOT / package / f"{name}.py").exists(), (path, name)
            else:
                assert name.split(".")[0] in ALLOWED[package] | sys.stdlib_module_names, (
                    path,
                    name,
                )


@pytest.mark.parametrize(
    "top",
    [
        *(
            f"modeling_paml/{name}.py"
            for name in ("grid_model", "candidate_model", "modeling_oscar")
        ),
        *(f"modeling_paml/configuration_{name}.py" for name in ("paml", "oscar")),
        *(f"processing/processing_{name}.py" for name in ("paml", "oscar")),
    ],
)
def test_a_top_file_imports_each_of_its_files_itself(top):
    """From a local folder, older versions of transformers copy only the direct imports."""
    path = ROOT / top
    direct = {name for dots, name in imports(path) if dots}
    deeper = {name for each in direct for dots, name in imports(path.with_stem(each)) if dots}
    assert deeper <= direct


def test_travelling_files_can_share_one_folder():
    models, processors = ({path.name for path in (ROOT / name).glob("*.py")} for name in ALLOWED)
    assert models & processors == {"__init__.py"}


def test_the_models_know_of_owl_vit_through_one_file():
    """The migrations only say which type of detector the stored captioners have."""
    name = re.compile("owl-?v", re.IGNORECASE)
    files = (ROOT / "modeling_paml").glob("*.py")
    assert {f.stem for f in files if name.search(f.read_text("utf-8"))} == {
        "detector_owl",
        "migrations",
    }


@pytest.mark.parametrize(("own", "other"), [("grid", "candidate"), ("candidate", "grid")])
def test_neither_network_imports_the_other(own, other):
    for path in (ROOT / "modeling_paml").glob(f"{own}_*.py"):
        assert not [name for _, name in imports(path) if name.startswith(other)], path


def test_imports_go_one_way():
    pairs = {
        (module, other) for module in MODULES.keys() - {"paml"} for other in own_imports(module)
    }
    assert ("paml.cli.arguments", "paml.grounding.grounder") in pairs
    for module, other in pairs:
        own, used = part_of(module), part_of(other)
        assert own == used or LINES[own] < LINES[used], f"{module} imports {other}"


def test_no_modules_import_each_other_in_a_circle():
    TopologicalSorter({module: set(own_imports(module)) for module in MODULES}).prepare()


def test_every_package_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    packages = {name for name, path in MODULES.items() if path.name == "__init__.py"}
    assert set(settings["tool"]["setuptools"]["packages"]) == packages


@pytest.mark.parametrize("model_type", KINDS)
def test_each_kind_names_parts_that_exist(model_type):
    kind = KINDS[model_type]
    classes = resolve_name(kind.loader).model_classes
    assert {each.config_class.model_type for each in classes} == {model_type}
    assert kind.load_card().template.is_file() and callable(resolve_name(kind.evaluator))
    assert callable(resolve_name(kind.probe).exported)
    for name in kind.tasks:
        assert issubclass(find_task(name), Task)
        for init in (None, "base"):
            assert type(load_recipe(default_recipe(name, init))) is TASKS[name]
