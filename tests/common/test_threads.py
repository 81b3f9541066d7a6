"""Work on other threads."""

import time

import pytest

from phenomolt.parallel import map_threads


@pytest.mark.parametrize("threads", [1, 3])
def test_results_keep_their_order(threads):
    def work(number):
        time.sleep(0.002 * (5 - number))
        return number**2

    assert map_threads(work, range(5), threads) == [0, 1, 4, 9, 16]


def test_an_error_abandons_the_rest():
    begun = []

    def work(number):
        begun.append(number)
        time.sleep(0.02 * bool(number))
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        map_threads(work, range(1000), 2)
    assert len(begun) < 1000
