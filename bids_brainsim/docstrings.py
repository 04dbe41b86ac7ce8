"""The numpydoc entry of each option that several public functions take, written once.

bids_dir : path or bids.BIDSLayout
    The dataset of registered images.
output_dir : path
    Where the synthetic dataset goes: a missing or empty folder.
simulator : BrainSimulator
    A fitted or loaded simulator.
participant_label : str or list of str, optional
    Use only these participants, with or without ``sub-``.
session_label : str or list of str, optional
    Use only these sessions, with or without ``ses-``.
sessions : {"first", "all"}, default "first"
    One scan of each person and class; or every session, so that synthetic people have visits as real ones do.
tracer_label : str or list of str, optional
    The tracer, such as ``"FDG"``. With several, synthetic people have a scan of each.
space : str, optional
    The template space; ``"none"`` for names without one.
suffix : str, optional
    The kind of image, such as ``"pet"`` or ``"probseg"``. By default the only one, PET first.
bids_filter_file : path, optional
    JSON of entities to match, in which null means absent.
skip_bids_validation : bool, default False
    Do not require a valid dataset_description.json.
labels : path, optional
    A table, or the raw BIDS folder that holds the tables. An ``image`` column replaces the search for scans.
label_column : str, optional
    The class column; ``"none"`` for one class. By default the one of group, diagnosis, dx, condition, class and label.
classes : str or list of str, optional
    Use only these classes.
min_class_size : int, default 5
    The fewest people in a class, never under 3.
covariates : str or list of str, optional
    Columns to condition on. ``"NAME:numeric"`` or ``"NAME:categorical"`` sets a column's type. With
    `epsilon`, declare each one's range or levels: ``"age=50:90"``, ``"sex=F,M"``.
normalization : {"auto", "max", "mean", "reference", "none"} or list of them, default "auto"
    What each image is divided by. ``"auto"`` is ``"max"`` for PET and SPECT not in SUVR, and otherwise ``"none"``.
    A list has one for each tracer.
reference_mask : path, image or list of them, optional
    The region for ``normalization="reference"``. A list has one for each tracer that is normalized so.
mask : path or image, optional
    The voxels to model. By default those that are non-zero in half the scans of some class.
frames : (float, float), optional
    The first and last second of a dynamic scan to average, counted from the injection.
model : str, default "calibrated"
    The class model: ``"calibrated"``, or the paper's ``"mvn"``, ``"kde"`` or ``"gaussian"``.
components : int, "auto" or "all", default "auto"
    L, the number of eigenbrains.
decomposition : {"pca", "ica"}, default "pca"
    The basis of the eigenbrains.
standardize : bool, default False
    Scale each voxel to unit variance for the decomposition.
epsilon : float, optional
    Fit the private model, which gives each person (epsilon, delta)-differential privacy. Every fit spends it anew.
delta : float, optional
    With `epsilon`, the chance that its bound fails. By default 1e-5.
template : path or image, optional
    With `epsilon`, a public image like the scans, in their space. By default a human head in MNI space.
save_model : path, optional
    Keep the fitted model as one .npz file, once the dataset is published.
from_model : path, optional
    Draw from a saved model. `bids_dir` is then not read.
n_subjects : int or dict, optional
    Synthetic subjects of each class, or a number by class. By default as many as the real class has.
design : path, data frame or dict of columns, optional
    The subjects to draw, in place of `n_subjects`: a row for each, with its class and every covariate.
null : bool, default False
    Give every class the same distribution, that of the whole cohort.
null_from : class, optional
    Give every class the distribution of this one, such as the controls.
effect : list of (class, map, percent), optional
    Change a class's intensities by `percent` where the map, a path or an image, is 1.
effects : list of (class, map, percent), optional
    Change a class by `percent` where the map is 1. A map is a path, an image, or a number for each column.
lesion : (class, percent), or a list of those, optional
    Give that class's subjects a lesion of their own. `percent` may be a range, such as ``(-40, -10)``.
lesions : (class, percent), or a list of those, optional
    Give that class's subjects a lesion of their own, and give the masks too. `percent` may be a range: ``(-40, -10)``.
lesion_mm : (float, float), optional
    The least and the greatest diameter. By default 12 to 30 mm in a human brain, and in proportion in others.
lesion_rate : float, optional
    The share of subjects who have one. By default all.
lesion_map : path or image, optional
    Where lesions lie, more often where it is higher. By default anywhere in the brain's tissue.
evaluate : {"none", "quick", "full"}, default "quick"
    The audit and the report. ``"full"`` adds the paper's experiments.
atlas : path or image, optional
    A label image of the regions to audit, named by the BIDS .tsv beside it. By default regions are cut from the mask.
internal_report : path, optional
    Write an HTML page for the data's owner, which shows real averages and regional tables. Never in `output_dir`.
max_membership_auc : float, optional
    Publish nothing if the audit finds a higher membership AUC, or cannot tell.
seed : int, optional
    The source of all randomness but the privacy noise. By default it is drawn, and recorded in the output.
dataset_description : path, optional
    JSON with your Name, Authors and License.
overwrite : bool, default False
    Replace an earlier output of this app, once the new one is complete.
nprocs : int, optional
    Threads to use. By default the job's CPUs.
mem_mb : int, optional
    Megabytes to plan for; a cohort that would not fit is streamed from disk. By default the job's limit.
work_dir : path, optional
    Keep work here to resume from. It holds real images until you delete it.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def fill_doc(function: Function) -> Function:
    """Complete the Parameters section of `function`, in the order of its signature. Its own entries win."""
    text = inspect.cleandoc(function.__doc__ or "")
    summary, _, rest = text.partition("\n\nParameters\n----------\n")
    own, _, further = (rest + "\n\n").partition("\n\n")
    entries = dict(re.findall(r"(?m)^(\w+)( : .*(?:\n    .*)+)", f"{__doc__}{own}"))
    listed = [name + entries[name] for name in inspect.signature(function).parameters if name in entries]
    function.__doc__ = "\n".join([summary, "", "Parameters", "----------", *listed, "", further.strip()])
    return function
