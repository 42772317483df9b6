import pytest

from tests.system.faults import FAULTS
from tests.system.stories import STORIES, play, source_in_memory

SEED = 1


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("story", STORIES)
def test_one_whole_snapshot_is_made_whichever_call_goes_wrong(story, fault):
    with source_in_memory():
        calls = play(story, SEED, {})
        assert len(calls) > 20
        for number in range(len(calls)):
            play(story, SEED, {number: fault})
