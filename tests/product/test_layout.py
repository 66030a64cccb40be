"""Imports go one way, and the files that travel with the weights stay able to."""

import ast
import sys

import pytest

from support import ROOT

ALLOWED = {
    "modeling_paml": {"torch", "transformers"},
    "processing": {"torch", "transformers", "numpy", "PIL"},
}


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
        f"{folder}/{folder.split('_')[0]}_{name}.py"
        for folder in ALLOWED
        for name in ("paml", "oscar")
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


def test_the_library_imports_neither_the_commands_nor_the_scripts():
    for path in (ROOT / "paml").rglob("*.py"):
        if "cli" not in path.parts and path.name != "__main__.py":
            parts = {part for _, name in imports(path) for part in name.split(".")}
            assert not parts & {"cli", "train_accelerate", "push_to_hub"}, path
