"""Compare waveform exports with their source records, using only wfdb and pyedflib to read them.

Standard input is a JSON list of {"source", "start", "names", "edf", "wfdb"}: the source's path, the
UTC time given to its first frame, the exported name of each of its signals, and the exports' paths.
Standard output is the number of samples that were equal in both exports.
"""

import json
import sys
import tempfile
import zipfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np
import pyedflib
import wfdb


def read_source(path):
    """Return (rate, values) for each signal of the WFDB record or CSV file at path."""
    if path.endswith(".csv"):
        columns = np.loadtxt(path, delimiter=",", skiprows=1).T
        return [(1 / columns[0][1], values) for values in columns[1:]]
    record = wfdb.rdrecord(path.removesuffix(".hea"), smooth_frames=False)
    return [(record.fs * count, values) for count, values in zip(record.samps_per_frame, record.e_p_signal)]


def select_samples(start_seconds, rate, values):
    """Return an array of two rows: the times and the values of the samples that are not NaN."""
    indexes = np.flatnonzero(~np.isnan(values))
    return np.array([start_seconds + indexes / rate, values[indexes]])


def read_wfdb_export(path, start):
    """Return the samples in the zip file at path by signal name, timed from start."""
    parts_by_name = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(path) as archive:
        archive.extractall(directory)
        for record_name in Path(directory, "RECORDS").read_text().split():
            record = wfdb.rdrecord(f"{directory}/{record_name}", smooth_frames=False)
            start_seconds = (record.base_datetime - start).total_seconds()
            for name, count, values in zip(record.sig_name, record.samps_per_frame, record.e_p_signal):
                parts_by_name[name].append(select_samples(start_seconds, record.fs * count, values))
    return {name: np.hstack(parts) for name, parts in parts_by_name.items()}


def read_edf_export(path, start):
    """Return the samples in the EDF+ file at path by signal name, without the annotated gaps."""
    samples_by_name = {}
    with pyedflib.EdfReader(path) as reader:
        whole_second = reader.getStartdatetime().replace(microsecond=0)
        start_seconds = (whole_second - start).total_seconds() + reader.starttime_subsecond / 1e7
        annotations = list(zip(*reader.readAnnotations()))
        for index, label in enumerate(reader.getSignalLabels()):
            rate = reader.getSampleFrequency(index)
            values = reader.readSignal(index)
            for onset, duration, text in annotations:
                if text == f"No signal: {label}":
                    values[round(onset * rate) : round((onset + duration) * rate)] = np.nan
            samples_by_name[label] = select_samples(start_seconds, rate, values)
    return samples_by_name


def compare_exports(job):
    """Raise an AssertionError unless both of job's exports equal its source. Return the sample count."""
    start = datetime.fromisoformat(job["start"]).replace(tzinfo=None)
    wfdb_samples = read_wfdb_export(job["wfdb"], start)
    edf_samples = read_edf_export(job["edf"], start)
    sample_count = 0
    for name, (rate, source_values) in zip(job["names"], read_source(job["source"]), strict=True):
        times, values = select_samples(0, rate, source_values)
        # EDF+ has 16 bits, and eight characters for each bound of a signal's range.
        edf_tolerance = np.ptp(values) / 65534 + 1e-5 * np.abs(values).max() + 1e-5
        for export_format, samples, tolerance in ("WFDB", wfdb_samples, 1e-9), ("EDF+", edf_samples, edf_tolerance):
            description = f"{name} of {job['source']} as {export_format}"
            np.testing.assert_allclose(samples[name][1], values, rtol=0, atol=tolerance, err_msg=description)
            np.testing.assert_allclose(samples[name][0], times, rtol=0, atol=0.5 / rate + 0.001, err_msg=description)
        sample_count += len(values)
    return sample_count


print(sum(compare_exports(job) for job in json.load(sys.stdin)))
