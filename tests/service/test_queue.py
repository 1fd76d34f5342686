"""The queue, with stand-ins for its cells."""

from unittest.mock import Mock

import pytest

from assay.judge.serve.service import Service


def test_a_cell_that_cannot_start_stops_the_server_before_it_takes_tasks(tmp_path):
    broken = Mock(warm_up=Mock(side_effect=OSError("No space left on device")))
    with pytest.raises(OSError, match="No space left"):
        Service(tmp_path, [], [broken], 1)
