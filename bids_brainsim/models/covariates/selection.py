"""Forward selection of the terms that the scans show, and their maps."""

from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.evidence import Evidence, TermTest
from bids_brainsim.models.covariates.terms import Design, Family, orthonormalizing
from bids_brainsim.models.effects import EffectEstimator
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.statistics import residual, span_of

# A term fades in as its p value falls from its family's level to this, so that chance findings are mostly faint.
CERTAIN_P = 0.004


class Kept(NamedTuple):
    """A family of one term, and the evidence for it."""

    term: Family
    evidence: Evidence


class Selection:
    """The clearest family goes first, so that it takes what a related one would only imitate.

    Every term is judged given the classes, the other covariates' straight slopes, and the terms that are kept.
    """

    def __init__(self, training: TrainingSet, design: Design) -> None:
        self._training, self._design, self._families = training, design, design.families()
        self._estimator = EffectEstimator(training)
        self._test = TermTest(training, self._estimator)
        self.kept: list[Kept] = []
        waiting = {family: self._clearest(family) for family in self._families}
        while passing := {family: one for family, one in waiting.items() if one}:
            best = max(passing, key=lambda family: passing[family].evidence.z)
            found = waiting.pop(best)
            while found:
                self.kept.append(found)
                found = self._clearest(best)
            for family, before in waiting.items():
                if before or family.covariate == best.covariate:
                    waiting[family] = self._clearest(family)

    def map_of(self, kept: Kept) -> Array:
        """What one unit of a kept term adds to each voxel."""
        term = kept.term
        known = self._known(term, [other for other in self.kept if other is not kept])
        values, scans = self._design.compared(term.covariate, term.values), self._training.scans
        certainty = np.log(term.alpha / max(kept.evidence.p, CERTAIN_P)) / np.log(term.alpha / CERTAIN_P)
        estimate = self._estimator(values, known, certain=kept.evidence.p <= CERTAIN_P).coefficients[0]
        # The test sees foci that the estimator's own search passes over.
        observed = scans.combine(np.linalg.pinv(residual(values, known)))[0]
        estimate += self._estimator.smoothed_near(observed - estimate, np.count_nonzero(kept.evidence.pattern, 0) > 0)
        return estimate * np.float32(certainty) * (scans.sd > 0)

    def _known(self, family: Family, kept: list[Kept]) -> Array:
        slopes = [one.values for one in self._families if one.straight and one.covariate != family.covariate]
        columns = np.hstack([self._training.indicators, family.given, *slopes, *(one.term.values for one in kept)])
        return span_of(self._design.compared(family.covariate, columns))

    def _clearest(self, family: Family) -> Kept | None:
        """The clearest of a family's terms that are not kept yet, if the scans show any."""
        known, values = self._known(family, self.kept), self._design.compared(family.covariate, family.values)
        mixing = orthonormalizing(values, known, values)
        if not mixing.size or known.shape[1] + mixing.shape[1] >= len(values):
            return None
        patterns = [one.evidence.pattern for one in self.kept if one.term.covariate == family.covariate]
        evidence = self._test(residual(values @ mixing, known), known, patterns, self._design.within[family.covariate])
        return Kept(family.mixed(mixing @ evidence.direction[:, None]), evidence) if evidence.p < family.alpha else None
