"""The `upload` stage."""

import importlib.util
from collections.abc import Mapping
from contextlib import suppress

from woodlot.errors import import_extra
from woodlot.schemas.stages.register import Upload
from woodlot.serve import images
from woodlot.store import lineage
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared

_SDK = "google.cloud.aiplatform_v1"


def prepare(settings: Upload, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate `settings.serving_image` and the Vertex AI SDK. Return an empty `Prepared`."""
    images.require_pinnable(settings.serving_image)
    with suppress(ImportError):
        if importlib.util.find_spec(_SDK):
            return Prepared()
    import_extra(_SDK, "vertex", "The upload stage")
    return Prepared()


def run(settings: Upload, context: Context) -> Outcome:
    """Upload the input model to Vertex AI, deploy it if set, and return its resource names."""
    from woodlot.serve.vertex import Publisher

    model = context.inputs["model"]
    publisher = Publisher(settings, model)
    resources = {"vertex model": publisher.upload()}
    if settings.endpoint:
        resources["endpoint"] = publisher.deploy(settings.endpoint)
    upstream = lineage.find_ancestors(context.store, [model.artifact]).values()
    datasets = sorted({node for manifest in upstream for node in manifest.origins.values() if node})
    sources = sorted({source for manifest in upstream for source in manifest.recipe["sources"]})
    publisher.record(datasets, sources, resources.get("endpoint"))
    return Outcome(
        ", serving at ".join(resources.values()),
        summary={
            "vertex": {"model": resources["vertex model"], "endpoint": resources.get("endpoint")},
            "outside": list(resources.items()),
        },
    )


KIND = Kind(Upload, run, prepare=prepare, reusable=False, effect=True)
