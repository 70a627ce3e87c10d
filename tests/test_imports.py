"""`lint-imports` holds the packages in layers. It leaves out imports made for type checking alone."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle_even_for_their_types():
    graph = grimp.build_graph("kbuild", exclude_type_checking_imports=False, cache_dir=None)
    imported = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "kbuild.graph.batch" in imported["kbuild.graph.workers"]
    TopologicalSorter(imported).prepare()  # raises with the circle
