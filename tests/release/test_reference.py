import doctest
import graphlib
import pkgutil
import re

import grimp

import woodlot
from tests.pipelines import ROOT
from woodlot import flows, tasks

PAGE = ROOT / "docs/python.md"


def test_the_references_examples_run(prefect):
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False)
    assert (failed, attempted > 10) == (0, True)


def test_the_reference_has_the_names_that_dir_lists_and_no_name_that_is_gone():
    top, _, others = re.split(r"## A model\n|## Flows", PAGE.read_text())

    def extract_names(section):
        cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", section))
        return set(re.findall(r"`([\w.]+)[(`]", cells))

    assert extract_names(top) == set(dir(woodlot))
    assert extract_names(others) >= {
        f"{p.__name__[8:]}.{name}" for p in (flows, tasks) for name in dir(p)
    }
    for name in extract_names(top) | extract_names(others):
        pkgutil.resolve_name(f"woodlot.{name}")


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("woodlot", cache_dir=None)
    modules = graph.modules - {"woodlot"}  # It only names the others.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(modules) > 100
