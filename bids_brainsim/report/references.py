"""The works that a methods text may cite."""

from typing import NamedTuple


class Reference(NamedTuple):
    authors: str
    year: int
    title: str
    venue: str
    link: str

    @property
    def citation(self) -> str:
        return f"{self.authors}, {self.year}"

    @property
    def entry(self) -> str:
        return f"{self.authors} ({self.year}). {self.title}. {self.venue}."


PAPER = Reference(
    "Martinez-Murcia et al.",
    2017,
    "Functional brain imaging synthesis based on image decomposition and kernel modeling: "
    "application to neurodegenerative diseases",
    "Frontiers in Neuroinformatics 11, 65",
    "https://doi.org/10.3389/fninf.2017.00065",
)
BIDS_APPS = Reference(
    "Gorgolewski et al.",
    2017,
    "BIDS Apps: improving ease of use, accessibility, and reproducibility of neuroimaging data analysis methods",
    "PLOS Computational Biology 13, e1005209",
    "https://doi.org/10.1371/journal.pcbi.1005209",
)
NIPYPE = Reference(
    "Gorgolewski et al.",
    2011,
    "Nipype: a flexible, lightweight and extensible neuroimaging data processing framework in Python",
    "Frontiers in Neuroinformatics 5, 13",
    "https://doi.org/10.3389/fninf.2011.00013",
)
NILEARN = Reference(
    "Abraham et al.",
    2014,
    "Machine learning for neuroimaging with scikit-learn",
    "Frontiers in Neuroinformatics 8, 14",
    "https://doi.org/10.3389/fninf.2014.00014",
)
SHRINKAGE = Reference(
    "Ledoit and Wolf",
    2004,
    "A well-conditioned estimator for large-dimensional covariance matrices",
    "Journal of Multivariate Analysis 88, 365-411",
    "https://doi.org/10.1016/S0047-259X(03)00096-4",
)
BANDWIDTH = Reference(
    "Botev et al.",
    2010,
    "Kernel density estimation via diffusion",
    "Annals of Statistics 38, 2916-2957",
    "https://doi.org/10.1214/10-AOS799",
)
PRECISION = Reference(
    "Kynkäänniemi et al.",
    2019,
    "Improved precision and recall metric for assessing generative models",
    "Advances in Neural Information Processing Systems 32",
    "https://arxiv.org/abs/1904.06991",
)
COVERAGE = Reference(
    "Naeem et al.",
    2020,
    "Reliable fidelity and diversity metrics for generative models",
    "International Conference on Machine Learning",
    "https://arxiv.org/abs/2002.09797",
)
MEMBERSHIP = Reference(
    "Homer et al.",
    2008,
    "Resolving individuals contributing trace amounts of DNA to highly complex mixtures using high-density SNP "
    "genotyping microarrays",
    "PLoS Genetics 4, e1000167",
    "https://doi.org/10.1371/journal.pgen.1000167",
)

REFERENCES = (NILEARN, BANDWIDTH, NIPYPE, BIDS_APPS, MEMBERSHIP, PRECISION, SHRINKAGE, PAPER, COVERAGE)
