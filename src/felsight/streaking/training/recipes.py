"""Restoration models are optimised by our recipe, or by the paper's."""

from felsight.learning.recipe import Recipe

PAPER_IMAGES = 4_800_000
RECIPES = {
    "ours": Recipe(steps=1500, batch=128, learning_rate=6e-3, weight_decay=0.02),
    "paper": Recipe(
        steps=50 * PAPER_IMAGES // 1024,
        batch=1024,
        learning_rate=1e-4,
        optimiser="adamw",
        schedule="plateau",
        epochs=50,
    ),
}
