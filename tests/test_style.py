"""Rules of the source that no linter here checks."""

import ast
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import langgraph
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.servers import ROOT


def nodes(folders, kind):
    trees = (ast.parse(path.read_bytes()) for top in folders for path in Path(top).rglob("*.py"))
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


PACKAGE = [ROOT / "langgraph_aerospike"]


def test_each_class_has_a_docstring_and_a_name_of_its_own():
    ours = nodes(PACKAGE, ast.ClassDef)
    assert [node.name for node in ours if not ast.get_docstring(node)] == []
    names = Counter(node.name for node in ours)
    names.update({node.name for node in nodes(langgraph.__path__, ast.ClassDef)} & names.keys())
    # Aerospike's own saver and store, which the tests import from, have these names too.
    assert {name for name, n in names.items() if n > 1} <= {"AerospikeSaver", "AerospikeStore"}


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    declared = {canonicalize_name(Requirement(r).name) for r in project["dependencies"] + extras}
    modules = {node.module for node in nodes(PACKAGE, ast.ImportFrom)}
    modules |= {alias.name for node in nodes(PACKAGE, ast.Import) for alias in node.names}
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    providers = packages_distributions()
    assert [
        top
        for top in tops - {"langgraph_aerospike"}
        if declared.isdisjoint(map(canonicalize_name, providers[top]))
    ] == []


def test_only_storage_sets_the_fields_of_a_header():
    def set_in(folders):
        stores = (node for node in nodes(folders, ast.Attribute) if type(node.ctx) is ast.Store)
        return Counter(text for node in stores if "header." in (text := ast.unparse(node)))

    assert set_in(PACKAGE) == set_in([PACKAGE[0] / "storage"]) != {}
