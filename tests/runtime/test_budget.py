import pytest

from gradfit.runtime import limits
from gradfit.runtime.blocks import budget


@pytest.mark.parametrize(("text", "size"), [("1GB", 1e9), ("512 MiB", 2**29), ("1.5g", 1.5e9)])
def test_sizes(text, size):
    assert budget.checked_memory(text) == size


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/x", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("2000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "own")
    assert 0 < budget.free_memory() <= 2e6


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "cpu.max": "max 100000"}, [3]),
        (
            "4:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "5000", "cpu/cpu.cfs_period_us": "9000"},
            [1],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9000"}, []),
    ],
)
def test_a_containers_share_of_the_cores(line, files, expected, tmp_path, monkeypatch):
    for name, text in (files | {"own": f"3:memory:/\n{line}"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "own")
    assert limits.core_limits() == expected
