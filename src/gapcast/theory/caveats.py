"""The ways in which a fit can fall outside a theorem."""

from gapcast.features.encoding import Encoder
from gapcast.result import Sample
from gapcast.settings import Settings
from gapcast.theory.run import Caveat


def find_caveats(chosen: Settings, encoder: Encoder, sample: Sample, solver: str) -> dict[str, str]:
    """Each `Caveat` that applies, with its note for the user."""
    plain = encoder.width == len(encoder.columns) == len(encoder.used) and not encoder.indicators
    found: dict[Caveat, tuple[object, str]] = {
        "sampling": (
            not sample.independent or sample.effective_rows < len(sample.position),
            "It assumes independent rows of equal weight, and these are weighted, grouped or copied.",
        ),
        "batches": (
            sample.related,
            f"It assumes independent rows, and {sample.related}. --independent overrules.",
        ),
        "scaling": (
            chosen.scaling == "auto" or not plain,
            "The features depend on all rows; complete numbers and --scaling centred or unit avoid that.",
        ),
        "repeats": (
            sample.repeats > sample.copies and not chosen.independent,
            f"{sample.repeats - sample.copies:,} repeated rows count as separate observations. "
            "If they are copies, this does not hold.",
        ),
        "anchors": (
            chosen.scaling == "centred",
            "Some of the rows gave the centre; --scaling unit avoids that.",
        ),
        "steps": (chosen.steps == "auto", "The steps were chosen on these rows; give --steps."),
        "step size": (
            chosen.step_size == "auto",
            "The step size was chosen on these rows; give --step-size.",
        ),
        "solver": (solver == "fast", "It is for exact descent; give --solver exact."),
        "norm": (
            chosen.scaling == "none",
            "New rows may be longer than these; --scaling unit avoids that.",
        ),
    }
    return {caveat: note for caveat, (applies, note) in found.items() if applies}
