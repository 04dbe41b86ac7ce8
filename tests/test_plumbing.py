"""Hand-written plumbing agrees with the library that it stands in for."""

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import KernelCenterer

from bids_brainsim.numerics.folds import folds
from bids_brainsim.numerics.matrix import recentre
from bids_brainsim.parallel import thread_map


def test_recentre_is_kernel_centring():
    scans = np.random.default_rng(0).normal(3, 1, (12, 30))
    gram, training, rows = scans @ scans.T, np.arange(8), np.arange(6, 12)
    expected = KernelCenterer().fit(gram[:8, :8]).transform(gram[6:, :8])
    np.testing.assert_allclose(recentre(gram, rows, training), expected)


def test_folds_are_as_even_as_stratified_group_folds():
    people = np.repeat(np.arange(23), 2)
    labels = people % 3

    def unevenness(splits):
        assert not any(set(people[train]) & set(people[test]) for train, test in splits)
        return np.ptp([np.bincount(labels[test], minlength=3) for _, test in splits], axis=0)

    own = unevenness(list(folds(labels, people, 5, np.random.default_rng(0))))
    assert (own <= unevenness(list(StratifiedGroupKFold(5).split(labels, labels, people)))).all()


def test_thread_map_keeps_the_order_and_waits_for_its_reader():
    taken = []
    results = thread_map(lambda n: n * n, (taken.append(n) or n for n in range(100)), 2)
    assert next(results) == 0
    assert len(taken) < 10
    assert list(results) == [n * n for n in range(1, 100)]
