"""`make check-faults`: other orders of delivery, and three faults in one job."""

import os
import random

import pytest

from tests.system.faults import FAULTS
from tests.system.stories import STORIES, play, source_in_memory


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_SEEDS", 5))))
@pytest.mark.parametrize("story", STORIES)
def test_one_whole_snapshot_is_made_when_several_calls_go_wrong(story, seed):
    chance = random.Random(seed)
    with source_in_memory():
        for number in range(len(play(story, seed, {}))):
            for fault in FAULTS:
                later = chance.sample(range(number + 1, number + 40), 2)
                play(story, seed, {number: fault} | {n: chance.choice(FAULTS) for n in later})
