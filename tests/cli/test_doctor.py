import importlib
import json
import os
import sys

import pytest
import torch

from tests.cli.simulated_machine import simulated_machine

pytest.importorskip("click")
pytest.importorskip("tqdm")

from merlin_lite._sources.parquet import cudf
from merlin_lite.cli._doctor import examination, probes
from merlin_lite.cli._doctor.conflicts import InstalledLibraries
from merlin_lite.cli._doctor.processes import Failure, run_probe

ON_GPUS = [f"load on cuda:{gpu} with {decoder}" for gpu in (0, 1) for decoder in ("arrow", "cudf")]


def named(report, status):
    return [check["name"] for check in report["checks"] if check["status"] == status]


def problems(report):
    return " ".join(f"{item['message']} {item['command']}" for item in report["problems"])


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a script of that name first on the path. Until then it lists no GPU."""

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    install("true")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return install


def listing(count, driver="580.65.06"):
    return "\n".join(f"echo '{i}, GPU-0000-{i}, {driver}'" for i in range(count))


@pytest.fixture
def doctor(run, monkeypatch, nvidia_smi):
    """Runs each probe in a simulation of its own, which stands for its process."""

    def doctor(*flags, status=0, fault=lambda patch, machine: None, cuda="13.0", **machine):
        def in_simulation(name, arguments, seconds):
            with simulated_machine(**machine) as running, pytest.MonkeyPatch.context() as patch:
                fault(patch, running)
                try:
                    return json.loads(json.dumps(probes.PROBES[name](*arguments)))
                except Exception as error:
                    raise Failure(str(error)) from None

        absent = {"cupy": not machine.get("cupy", True)}
        absent |= dict.fromkeys(["cudf", "pylibcudf"], not machine.get("cudf", True))
        monkeypatch.setattr(examination, "run_probe", in_simulation)
        monkeypatch.setattr(examination, "_is_installed", lambda name: not absent[name])
        monkeypatch.setattr(
            InstalledLibraries,
            "installed",
            lambda: InstalledLibraries({"torch": "2.13.0"}, {}, cuda),
        )
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", machine.get("visible", "0,1"))
        return run("doctor", *flags, status=status)

    return doctor


def test_a_healthy_machine(doctor, nvidia_smi):
    nvidia_smi(listing(8))
    report = doctor("--json", visible="6,4").report
    assert [(gpu["ordinal"], gpu["nvidia_smi_index"]) for gpu in report["gpus"]] == [(0, 6), (1, 4)]
    assert named(report, "passed")[-4:] == ON_GPUS
    assert (report["ok"], report["problems"], report["driver"]) == (True, [], "580.65.06")
    assert report["environment"]["CUDA_VISIBLE_DEVICES"] == "6,4"


def stray_context(patch, machine):
    # Leaving `with Device(N)` then goes back to GPU 0.
    patch.setattr("merlin_lite.backends.cuda.gpu._select_device", lambda ordinal: None)


def wrong_gpu(patch, machine):
    backend = importlib.import_module("merlin_lite.backends.cuda.backend")
    open_on = backend.CudaBackend.__init__
    patch.setattr(backend.CudaBackend, "__init__", lambda self, _: open_on(self, 0))


def wrong_values_from_cudf(patch, machine):
    whole = cudf.excerpt
    patch.setattr(
        cudf, "excerpt", lambda groups, names: whole([*groups[1::-1], *groups[2:]], names)
    )


def kernels_do_not_compile(patch, machine):
    def refuse(self, name):
        raise RuntimeError("libnvrtc.so.13: cannot open shared object file")

    patch.setattr("cupy.RawModule.get_function", refuse)


def blind_driver(patch, machine):
    patch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda ordinal: False)


@pytest.mark.parametrize(
    ("fault", "failed", "expected"),
    [
        (stray_context, ON_GPUS[2:], "a context appeared on GPU 0"),
        (wrong_gpu, ON_GPUS[2:], "tensors are on cuda:0"),
        (wrong_values_from_cudf, ON_GPUS[1::2], "values differ from the CPU's in id, items"),
        (kernels_do_not_compile, ON_GPUS, "cupy-cuda13x[ctk]"),
        (blind_driver, ON_GPUS, "no context on it"),
    ],
)
def test_planted_faults_are_caught(doctor, fault, failed, expected):
    report = doctor("--json", status=1, fault=fault).report
    assert (report["ok"], named(report, "failed")) == (False, failed)
    assert expected in problems(report)


def test_a_fault_on_the_cpu_is_caught(doctor):
    def lose_a_batch(patch, machine):
        batches = probes._batches
        patch.setattr(probes, "_batches", lambda dataset: batches(dataset)[1:])

    report = doctor("--json", status=1, fault=lose_a_batch, visible="").report
    assert named(report, "failed") == ["load on cpu"]


def test_cudf_is_optional_and_cupy_is_not(doctor):
    text = doctor(visible="0", cudf=False).out
    assert "skipped  load on cuda:0 with cudf" in text
    assert "No problems." in text
    assert "pip install 'cudf-cu13>=26.6'" in text
    report = doctor("--json", status=1, cupy=False, cudf=False, cuda="12.8").report
    assert named(report, "skipped") == ON_GPUS
    assert "cupy-cuda12x[ctk]" in problems(report)


@pytest.mark.parametrize(
    ("script", "cuda", "visible", "status", "expected"),
    [
        ("true", None, "", 0, "No GPU is visible"),
        ("echo No devices were found; exit 6", "13.0", "", 0, "No devices were found"),
        ("exec sleep 60", "13.0", "", 0, "within 1 s"),
        (listing(2), "13.0", "", 0, "hides them all"),
        (listing(2), None, "x", 1, "no CUDA support"),
        (listing(2, "535.104.05"), "13.0", "x", 1, "needs driver 580"),
        (listing(2), "13.0", "x", 1, "Check CUDA_VISIBLE_DEVICES"),
    ],
)
def test_no_gpu_is_a_problem_only_if_one_should_be_there(
    doctor, nvidia_smi, script, cuda, visible, status, expected
):
    nvidia_smi(script)
    text = doctor("--timeout", 1, status=status, cuda=cuda, visible=visible).out
    assert expected in " ".join(text.split())


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Writes a module that fresh processes can import."""
    monkeypatch.syspath_prepend(tmp_path)

    def plant(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, name, raising=False)

    return plant


@pytest.mark.usefixtures("nvidia_smi")
@pytest.mark.slow
def test_broken_libraries_are_reported_from_real_processes(run, plant, monkeypatch):
    monkeypatch.setattr(InstalledLibraries, "installed", lambda: InstalledLibraries({}, {}, None))
    plant("cupy", "print('noise'); raise ImportError('libcudart.so.13 is missing')")
    plant("pylibcudf", "import os; os.write(2, b'last words'); os.kill(os.getpid(), 9)")
    report = run("doctor", "--json", status=1).report
    assert named(report, "passed") == ["load on cpu"]
    assert named(report, "failed") == ["import cupy", "import pylibcudf"]
    for words in "libcudart.so.13 is missing", "cupy-cuda13x", "Killed", "last words", "cudf-cu13":
        assert words in problems(report)
    assert not {"cupy", "pylibcudf"} & sys.modules.keys()


def test_a_process_that_hangs_is_killed(plant, tmp_path):
    note = tmp_path / "pid"
    plant(
        "sitecustomize",
        f"import os, time\nopen({str(note)!r}, 'w').write(str(os.getpid()))\ntime.sleep(60)",
    )
    with pytest.raises(Failure, match="within 2 s"):
        run_probe("gpus", [], 2)
    with pytest.raises(ProcessLookupError):
        os.kill(int(note.read_text()), 0)


@pytest.mark.slow
def test_a_real_process_on_simulated_gpus(plant):
    plant(
        "sitecustomize",
        "from tests.cli.simulated_machine import simulated_machine\n"
        "simulation = simulated_machine()\n"
        "simulation.__enter__()",
    )
    assert run_probe("load", [1, "cudf"], 120) == []


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_hardware(run):
    report = json.loads(run("doctor", "--json").out)
    assert "load on cuda:0 with arrow" in named(report, "passed")
