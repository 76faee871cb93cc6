from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated

from typer import Argument

from woodlot.cli.options import AsJson
from woodlot.cli.terminal import print_json, print_result
from woodlot.errors import InputError
from woodlot.models.loading import locate
from woodlot.store.artifacts import OTHER_STORE_HINT, Store
from woodlot.store.lineage import Lineage, Node
from woodlot.store.registry import Registry
from woodlot.store.runs import Runs


def lineage(
    subject: Annotated[
        str, Argument(help="A model, export, source file, run, or Vertex AI dataset or endpoint.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show what something came from, and what came from it. Needs only the store."""
    store = Store.get_default()
    graph = Lineage.from_store(store)
    starts = [node.id for node in _find_subject_nodes(graph, store, subject)]
    if as_json:
        related = {n.id: n for down in (False, True) for n in graph.find_related(starts, down)}
        nodes = [
            {"id": n.id, "type": n.type, "name": n.name, "detail": n.detail}
            for n in related.values()
        ]
        edges = [[p, node.id] for node in related.values() for p in node.parents if p in related]
        print_json({"subjects": starts, "nodes": nodes, "edges": edges})
        return
    for start in starts:
        print_result(_format_node(graph.nodes[start]))
        for title, step in (
            ("comes from", lambda node_id: graph.nodes[node_id].parents),
            ("leads to", graph.list_children),
        ):
            if lines := list(_render_tree(graph, start, step, set(), "    ")):
                print_result("\n".join([f"  {title}", *lines]))


def _find_subject_nodes(graph: Lineage, store: Store, subject: str) -> list[Node]:
    if not graph.nodes:
        raise InputError(f"There is nothing in {store.root}.\n{OTHER_STORE_HINT}")
    registry = Registry(store)
    with suppress(InputError):
        model = locate(subject, store)
        return graph.find_nodes(model.artifact or model.digest)
    try:
        return graph.find_nodes(subject)
    except InputError:
        with suppress(InputError):
            run = Runs(store).find(subject)
            stored_stages = [stage for stage in run.stages if stage.key in graph.nodes]
            input_keys = {key for stage in stored_stages for key in stage.reads}
            return [
                graph.nodes[stage.key] for stage in stored_stages if stage.key not in input_keys
            ]
        if subject.partition("@")[0] in registry.list_names():
            registry.find(subject)  # Its error lists the versions and aliases.
        raise


def _render_tree(
    graph: Lineage,
    start: str,
    get_neighbors: Callable[[str], list[str]],
    visited: set[str],
    indent: str,
) -> Iterator[str]:
    """Yield a line for each node reachable from `start`, once, and as near the top as possible."""
    nearest = [node_id for node_id in get_neighbors(start) if node_id not in visited]
    visited.update(nearest)
    for node_id in nearest:
        yield indent + _format_node(graph.nodes[node_id])
        yield from _render_tree(graph, node_id, get_neighbors, visited, indent + "  ")


def _format_node(node: Node) -> str:
    key = f" [{node.id}]" if node.name not in node.id or node.id.startswith(f"{node.type}-") else ""
    return f"{node.title}{f': {node.detail}' if node.detail else ''}{key}"
