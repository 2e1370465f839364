"""The split: a program as an extract phase, local to a common key, and a format phase that merges across keys.

    holding, numbering          which columns of a row hold its common key, and which a shard's own count of records
    places, placing             where each element's rows lie
    steps, rules                what a SELECT and a posting rule do on a shard, and what would cross keys there
    judging, failing            the checks, clocks and arithmetic that would give another verdict on a shard
    partials, phases            what passes between the phases, and their two programs
    crossings                   each refusal's place in the text

Shards that each take their own keys' events and every shared event, in the order of one log, give between them what one
engine gives. A program for which that cannot be shown is refused.
"""

from postline.views.split.partials import SHARD
from postline.views.split.phases import Split, split
from postline.views.split.places import Place

__all__ = ["SHARD", "Place", "Split", "split"]
