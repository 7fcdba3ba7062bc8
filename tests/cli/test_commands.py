import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from felsight import streaking, xpfs


@pytest.fixture
def _inputs(save):
    np.save("shots.npy", streaking.simulate(4).noisy)
    np.save("frames.npy", xpfs.simulate(4).adu)
    np.save("line.npy", np.ones(50))
    save("no_shots.h5", data=np.zeros((0, 60, 16)))
    Path("cut.h5").write_bytes(save("whole.h5", data=np.ones((9, 60, 16))).read_bytes()[:30_000])
    Path("text.h5").write_text("not HDF5")
    Path("keys.toml").write_text("adu_per_foton = 1\nnoise_adu = 1")


@pytest.mark.usefixtures("_inputs")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("streaking restore gone.h5", "gone.h5 does not exist"),
        ("streaking restore cut.h5", "cut short"),
        ("streaking restore text.h5", "cannot be read as HDF5"),
        ("streaking restore frames.npy", "(4, 90, 90)"),
        ("streaking restore no_shots.h5", "holds no shots"),
        ("streaking restore whole.h5 --dataset nothing", "no dataset /nothing"),
        ("streaking restore shots.npy --model best", "Unknown model best"),
        ("streaking restore shots.npy --failed 1,2,3,4,5,6", "at most 5"),
        ("streaking restore shots.npy --failed 0", "numbered from 1"),
        ("streaking restore shots.npy --failed 8-13", "--failed takes"),
        ("streaking restore shots.npy --instrument keys.toml", "unknown key adu_per_foton"),
        ("streaking restore shots.npy --instrument=", "--instrument is empty"),
        ("streaking restore shots.npy shots.npy", "named twice"),
        ("streaking pulses shots.npy", "sense of rotation"),
        ("streaking simulate --noise paper --electrons 5", "fixes the noise"),
        ("streaking train --architecture cae-64", "--noise paper"),
        ("xpfs photons line.npy --detector paper", "(50,)"),
        ("xpfs photons no_shots.h5 --detector paper", "holds no shots"),
        ("xpfs photons frames.npy --detector keys.toml", "did you mean adu_per_photon"),
        ("xpfs photons frames.npy --detector papre", "Unknown detector"),
        ("xpfs photons frames.npy --detector paper --model best", "Unknown model best"),
        ("xpfs photons frames.npy --detector paper --method unet", "--model DIR"),
        ("xpfs photons frames.npy --detector paper --method droplet --model paper", "uses no network"),
        ("xpfs contrast frames.npy --method counts", "whole, positive"),
        ("xpfs contrast frames.npy --detector paper --regions shots.npy", "label image"),
        ("xpfs contrast frames.npy --detector paper --q 0.01 --dq 0.001", "--poni"),
        ("xpfs contrast frames.npy --detector paper --centre 4,4", "--q and --dq"),
        ("xpfs photons frames.npy --detector paper --bin 20", "20"),
        ("xpfs calibrate frames.npy --bank 3", "--bank takes two"),
        ("xpfs calibrate frames.npy --common-mode=", "--common-mode is empty"),
        ("xpfs simulate --shape 91,90", "do not divide"),
        ("xpfs live http://127.0.0.1:1", "karabo://HOST:PORT"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(felsight, command, cause):
    assert cause in felsight.refusal(command, "-o out.h5")


@pytest.mark.usefixtures("_inputs")
def test_an_output_never_replaces_an_input_nor_a_result_unasked(felsight, save):
    Path("link.h5").symlink_to("whole.h5")
    assert "is an input" in felsight.refusal("streaking restore whole.h5 -o link.h5 --overwrite")
    save("master.h5", data=h5py.ExternalLink("whole.h5", "data"))
    assert "is an input" in felsight.refusal("streaking restore master.h5 -o whole.h5 --overwrite")
    felsight("streaking restore shots.npy -o out.h5")
    assert "--overwrite" in felsight.refusal("streaking restore shots.npy -o out.h5")
    assert felsight("streaking restore shots.npy -o out.h5 --overwrite --model mean")["model"] == "mean"
    Path("photo.png").write_bytes(b"mine")
    assert felsight("streaking restore shots.npy -o photo.h5")["figure"] == "photo.h5.png"


@pytest.mark.parametrize(
    ("job", "analysis", "shown"),
    [
        ("streaking", "restore", "restored"),
        ("xpfs", "photons --detector paper", "photons"),
        ("xpfs", "contrast --detector paper", "beta"),
    ],
)
def test_a_result_is_nexus_that_a_viewer_plots_unasked(felsight, job, analysis, shown):
    felsight(f"{job} simulate -o run.h5 --shots 50")
    felsight(f"{job} {analysis} run.h5 -o out.h5")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    with h5py.File("out.h5") as file:
        entry = file[file.attrs["default"]]
        assert (file.attrs["format_version"], entry.attrs["NX_class"], entry.attrs["default"]) == (
            1,
            "NXentry",
            shown,
        )
        assert len(json.loads(entry["settings/data"][()])["model_sha256"]) == 64
        for group in (group for group in entry.values() if group.attrs.get("NX_class") == "NXdata"):
            signal = group[group.attrs["signal"]]
            assert len(group.attrs["axes"]) == signal.ndim
            assert "units" in signal.attrs
            for dimension, axis in ((at, axis) for at, axis in enumerate(group.attrs["axes"]) if axis != "."):
                assert (len(group[axis]), group.attrs[f"{axis}_indices"]) == (
                    signal.shape[dimension],
                    dimension,
                )


def test_the_command_that_inspect_suggests_works(felsight, counts, save):
    save("run.h5", a=counts, b=streaking.simulate(5).noisy)
    commands = [stack["command"].removeprefix("felsight ") for stack in felsight("inspect run.h5")["stacks"]]
    assert sorted(felsight(command, "--overwrite")["shots"] for command in commands) == [5, 40]


def test_the_demo_gets_right_answers_without_torch():
    script = (
        "import sys; sys.addaudithook(lambda event, details: event == 'import' and details[0] in ('torch', "
        "'onnx') and sys.exit(details[0]))\n"
        "from felsight.cli.main import main; main(['demo', '--json'])"
    )
    found = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert found["streaking"]["failed"] == [4, 11]
    assert found["streaking"]["restored_rms"] < found["streaking"]["raw_rms"] / 2
    assert abs(found["xpfs"]["beta"] - 0.5) < 3 * found["xpfs"]["beta_error"] < 0.04
    assert len(list(Path("felsight-demo").glob("*.png"))) == 4


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "felsight", "xpfs", "contrast", "--help"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "click" in imports
    assert not [name for name in ("numpy", "h5py", "pydantic", "matplotlib", "numba") if name in imports]


def test_onnx_runtime_is_told_not_to_report_before_it_loads():
    script = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY', None)\n"
        "sys.addaudithook(lambda event, details: event == 'import' and details[0] == 'onnxruntime' and "
        "print(os.environ.get('ORT_DISABLE_TELEMETRY')))\n"
        "from felsight.learning import model, runtime\n"
        "runtime.open_session((model.SHIPPED / 'xpfs/paper/model.onnx').read_bytes())"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "1\n"
    )
