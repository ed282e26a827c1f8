"""A short, fixed share of `make torture`."""

import os
import shutil
import subprocess
import sys

import pytest

from torture import sabotage
from torture.power.disk import mounted_disk, why_no_mounting
from torture.simulator.history import History


def test_simulated_histories_keep_the_promises():
    histories = [History(seed).play() for seed in range(0, 400, 4)]
    for event in (
        "execution.auto_resume",
        "verify.answered",
        "execution.cancelled",
        "step.late_receipt",
    ):
        assert any(history.tally[event] for history in histories)


@pytest.mark.long
def test_a_seed_replays_exactly_in_another_process():
    code = "from torture.simulator.history import History\n"
    code += "for seed in range(0, 200, 20): print(History(seed).play().trace)"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=sabotage.ROOT, env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    )
    assert first == second
    assert b"asset.ready" in first


@pytest.fixture
def may_mount():
    if reason := why_no_mounting():
        pytest.skip(f"an ext4 image cannot be mounted here: {reason}")


def cut_power(cuts):
    argv = [sys.executable, "-m", "torture.power", str(cuts)]
    done = subprocess.run(argv, cwd=sabotage.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.long
def test_power_cuts_keep_the_promises(may_mount):
    assert cut_power(3).endswith("3 power cuts, with no broken promise\n")


def test_a_power_cut_takes_what_was_not_flushed(may_mount, tmp_path):
    with mounted_disk(tmp_path) as disk:
        with (disk.path / "file").open("wb", buffering=0) as file:
            file.write(b"flushed")
            os.fsync(file.fileno())
            file.write(b", and not")
        with disk.losing_power():
            pass
        assert (disk.path / "file").read_text() == "flushed"
    assert not disk.path.is_mount()


def test_power_cuts_are_skipped_in_words_where_mounting_is_refused(tmp_path, monkeypatch):
    for name, script in {"mkfs.ext4": "true", "mount": "echo not permitted >&2; false"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    said = cut_power(3)
    assert said.startswith("Skipped: no power was cut")
    assert said.endswith("not permitted\n")


def test_every_sabotage_still_fits_the_source(tmp_path):
    for number, each in enumerate(sabotage.SABOTAGES):
        for name, *_ in each.edits:
            (copy := tmp_path / f"{number}/onward/{name}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(sabotage.ROOT / "src/onward" / name, copy)
        sabotage.apply(each, tmp_path / str(number))
