"""Which of a recipe's rewrites can replace a dictionary of text, in a file that goes by pages."""

from dataclasses import replace

from streamscale.core import arrays
from streamscale.core.rewrites import Recoded
from streamscale.engine.recipe import Recipe


def take_recoded(recipe: Recipe) -> tuple[Recipe, list[Recoded]]:
    """Split a recipe into the rest, and the rewrites that replace a dictionary of text."""
    texts = {name for name in recipe.stored if arrays.is_text(recipe.reads.field(name).type)}
    recoded = [r for r in recipe.others if isinstance(r, Recoded) and r.inputs[0] in texts]
    taken = set(map(id, recoded))
    return replace(recipe, others=[r for r in recipe.others if id(r) not in taken]), recoded
