from woodlot.families import Family, Search
from woodlot.schemas.stages.tune import Range

FAMILY = Family(
    "centroids",
    model="tests.centroids.model:CentroidModel",
    trainer="tests.centroids.stage:KIND",
    search=Search({"sharpness": Range(low=0.1, high=10.0, log=True)}),
)
