from typing import ClassVar

from tests.centroids.model import CentroidModel
from woodlot.data.table import Table as StoredTable
from woodlot.schemas.stage import Input, Stage, Table
from woodlot.tasks import Kind, Outcome


class Centroids(Stage):
    outputs: ClassVar = {"": "model"}

    train: Input[Table]
    sharpness: float = 0.1


def run(settings, context):
    table = StoredTable.open(context.inputs["train"].folder)
    by_class = table.read([*table.features, table.target]).to_pandas().groupby(table.target)
    classes = list(table.classes)
    model = CentroidModel(
        [table.get_column(name) for name in table.features],
        table.target,
        classes,
        by_class.mean().loc[classes].to_numpy().tolist(),
        (by_class.size().loc[classes] / table.rows).tolist(),
        settings.sharpness,
    )
    model.save(context.folder)
    return Outcome.trained(model, context.folder, table.rows)


KIND = Kind(Centroids, run)
