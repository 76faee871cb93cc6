"""Shared code of the stages that train tree models."""

from typing import TYPE_CHECKING

from woodlot.tasks.kind import Context, Outcome

if TYPE_CHECKING:
    from woodlot.trees.model import TreeModel


def save_tree_model(model: "TreeModel", context: Context, row_count: int) -> Outcome:
    """Save `model`, trained on `row_count` rows, for `context`. Return the stage's outcome."""
    model.save(context.folder)
    first = model.trees[0]
    tree = {"svg": first.to_svg(3), "text": first.to_text(3), "counted": first.counted}
    return Outcome.trained(model, context.folder, row_count).with_summary({"tree": tree})
