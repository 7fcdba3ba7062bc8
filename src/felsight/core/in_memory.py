"""A whole analysis on arrays, for the Python API."""

from collections import Counter

import numpy as np

from felsight.core.analysis import Plan, Sums, batches, describe_skipped, finish, merge, process
from felsight.core.batch import Source
from felsight.core.errors import InputError
from felsight.core.lead import prepare
from felsight.core.result import Result, concatenated


def analyse(plan: Plan, source: Source) -> Result:
    """A whole analysis in memory. The result holds the per-shot quantities too."""
    analysis, _ = prepare(plan, source)
    total: Sums = {}
    pieces = []
    for batch in batches(source, analysis.block):
        sums, per_shot = process(analysis, batch)
        total = merge(total, sums)
        pieces += [per_shot] if per_shot else []
    result = finish(analysis, total)
    result.quantities.update(concatenated(pieces))
    return result


def analyse_every_shot(plan: Plan, source: Source) -> Result:
    """As `analyse`, for callers who match rows to their input: a skipped shot is an error."""
    result = analyse(plan, source)
    if skipped := result.summary["skipped"]:
        lost = np.setdiff1d(np.arange(source.shots), result["shot"])
        raise InputError(
            f"Some shots cannot be analysed ({describe_skipped(Counter(skipped))}), "
            f"the first at index {lost[0]}. Leave them out."
        )
    return result
