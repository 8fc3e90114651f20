import pytest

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
    monkeypatch.setattr(budget, "_GROUPS", tmp_path)
    monkeypatch.setattr(budget, "_MEMBERSHIPS", tmp_path / "own")
    assert 0 < budget.free_memory() <= 2e6
