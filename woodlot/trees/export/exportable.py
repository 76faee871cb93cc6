"""Adds `export` to a tree model. The formats' libraries are imported only when it is called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from woodlot.schemas.stages.export import Exported
from woodlot.trees.model import TreeModel

if TYPE_CHECKING:
    from woodlot.trees.export.onnx_graph import Graph


class ExportableTrees(TreeModel):
    def export(
        self,
        folder: Any,
        formats: Iterable[str] = ("treelite",),
        rows: Any = None,
        threads: int = 1,
        bare_trees: bool = False,
    ) -> Exported:
        """Writes `formats` to `folder`, and checks each against the model, also on any `rows`.

        `bare_trees` allows formats that leave out the model's calibration.
        """
        from woodlot.forest.export.checked import export

        return export(self, folder, formats, rows, threads, bare_trees)

    def add_onnx_predictions(self, graph: "Graph") -> str:
        """Adds nodes that compute the uncalibrated predictions from the graph's input columns."""
        from woodlot.trees.export.onnx import add_tree_predictions
        from woodlot.trees.export.onnx_graph import encode_feature

        columns = {column.name: column for column in self.columns}
        encoded = [encode_feature(graph, item, columns[item.column]) for item in self.features]
        return add_tree_predictions(graph, self, graph.add("Concat", *encoded, axis=1))
