"""The provenance graph, built from the manifests and the registry alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from woodlot.errors import InputError
from woodlot.schemas.locations import to_absolute
from woodlot.store.artifacts import Manifest, Reference, Store
from woodlot.store.registry import Registry


@dataclass
class Node:
    id: str
    """An artifact's key, a file's address with its hash, a version, or a Vertex AI name."""
    type: str
    name: str
    detail: str = ""
    parents: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Other names that find this node."""

    @property
    def title(self) -> str:
        """Its type, and its name where that adds something."""
        return self.type if self.type in (self.name, "trial") else f"{self.type} {self.name}"


def get_parent_keys(manifest: Manifest) -> set[str]:
    """Return the keys of the artifacts that the stage of `manifest` read, or ran as trials."""
    return get_input_keys(manifest) | (set(manifest.summary.get("uses", ())) - {"", manifest.key})


def get_input_keys(manifest: Manifest) -> set[str]:
    """Return the keys of the artifacts that the stage of `manifest` read."""
    return {reference.artifact for reference in manifest.inputs.values()} - {"", manifest.key}


def find_training_tables(store: Store, model_key: str) -> list[Reference]:
    """Return the training tables of the artifact `model_key`, or an empty list if unknown.

    They include those of any earlier model that it continues.
    """
    manifest = store.find(model_key) if model_key else None
    # It forwarded a model from outside the store.
    if manifest is None or manifest.kind == "register":
        return []
    tables = [reference for reference in manifest.inputs.values() if reference.type == "table"]
    if manifest.kind == "refit":
        manifest = store.find(manifest.inputs["model"].artifact) or manifest
    earlier = manifest.inputs.get("start_from")
    return tables + (find_training_tables(store, earlier.artifact) if earlier else [])


def find_reachable(
    starts: Iterable[str], get_neighbors: Callable[[str], Iterable[str]]
) -> set[str]:
    """Return `starts` and all nodes reachable from them through `get_neighbors`."""
    visited, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += get_neighbors(node)
    return visited


def find_ancestors(
    store: Store, keys: Iterable[str], get_parents: Callable[[Manifest], set[str]] = get_parent_keys
) -> dict[str, Manifest]:
    """Return the manifests of `keys` and of all their ancestors through `get_parents`, by key."""
    find = cache(store.find)
    ancestor_keys = find_reachable(
        filter(None, keys), lambda key: get_parents(child) if (child := find(key)) else ()
    )
    return {key: manifest for key in sorted(ancestor_keys) if (manifest := find(key))}


def collect_upstream_digests(store: Store, table: Reference) -> set[str]:
    """Return the digests of `table` and of every table that its rows derive from."""
    digests, visited, pending = set(), {""}, [table]
    while pending:
        reference = pending.pop()
        digests.add(reference.digest)
        if reference.artifact not in visited and (manifest := store.find(reference.artifact)):
            visited.add(reference.artifact)
            pending += [source for name, source in manifest.inputs.items() if name != "like"]
    return digests


class Lineage:
    """A graph of artifacts, sources, registered versions and cloud resources."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.nodes: dict[str, Node] = {}
        for manifest in sorted(manifests, key=lambda manifest: manifest.created):
            self._add_artifact(manifest)
        for node in self.nodes.values():
            node.parents = [parent for parent in node.parents if parent in self.nodes]

    @classmethod
    def from_store(cls, store: Store) -> "Lineage":
        """Return the graph of all artifacts and registered versions in `store`."""
        graph, registry = (
            cls(filter(None, map(store.find, store.list_artifact_keys()))),
            Registry(store),
        )
        for version in (
            entry for name in registry.list_names() for entry in registry.list_versions(name)
        ):
            if (name := str(version)) not in graph.nodes:  # `woodlot models add` ran no stage.
                graph._add_external_node(
                    name, "version", name, parents={version.artifact} & set(graph.nodes)
                )
            if not version.artifact:
                graph.nodes[name].names.append(version.digest)
        return graph

    def find_nodes(self, name: str) -> list[Node]:
        """Return the nodes called `name`. A file that changed has one node per content."""
        forms = {name, to_absolute(name).rstrip("/")}
        matches = [node for node in self.nodes.values() if forms & {node.id, *node.names}]
        if not matches:
            raise InputError(
                f'Nothing in the store is called "{name}".\nGive a model, an export, a source '
                "file, a run, an artifact's key, or a Vertex AI dataset, model or endpoint."
            )
        return matches

    def list_children(self, parent: str) -> list[str]:
        """Return the ids of the nodes derived directly from `parent`."""
        return [node.id for node in self.nodes.values() if parent in node.parents]

    def find_related(self, starts: Iterable[str], down: bool) -> list[Node]:
        """Return `starts` with their descendants if `down`, otherwise with their ancestors."""
        visited = find_reachable(
            starts, self.list_children if down else lambda node_id: self.nodes[node_id].parents
        )
        return [node for node in self.nodes.values() if node.id in visited]

    def _add_artifact(self, manifest: Manifest) -> None:
        datasets = [
            self._add_external_node(origin, "dataset", origin) for origin in manifest.origins
        ]
        parents = sorted(get_parent_keys(manifest))
        for address, fingerprint in manifest.recipe["sources"].items():
            parents.append(
                self._add_external_node(
                    f"{address}#{fingerprint}", "source", address, fingerprint, datasets
                )
            )
        exports = manifest.summary.get("exports", {})
        names = [manifest.folder, *exports.values()]
        names += [
            text
            for output in manifest.outputs.values()
            if output.artifact == manifest.key
            for text in (output.folder, output.digest)
        ]
        kind = "trial" if manifest.stage.endswith(" trial") else manifest.kind
        self.nodes[manifest.key] = Node(
            manifest.key, kind, manifest.stage, manifest.headline, parents, names
        )
        parent = manifest.key
        # Each is a child of the previous one.
        for kind, name in manifest.summary.get("outside", ()):
            parent = self._add_external_node(name, kind, name, parents=[parent])

    def _add_external_node(
        self, id: str, type: str, name: str, detail: str = "", parents: Iterable[str] = ()
    ) -> str:
        aliases = [name, name.rpartition("/")[2]]
        node = self.nodes.setdefault(id, Node(id, type, name, detail, names=aliases))
        node.parents = list(dict.fromkeys([*node.parents, *parents]))
        return id
