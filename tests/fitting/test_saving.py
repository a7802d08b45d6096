import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import (
    Bucketize,
    Categorify,
    DataError,
    Dataset,
    Encoders,
    Hash,
    Loader,
    Normalize,
    Vocabulary,
)
from merlin_lite._columns import encoders as encoders_module
from merlin_lite._columns import stored_encoders
from merlin_lite._storage.local_tree import LocalTree
from tests.support import child_environment, read_columns

FROZEN = Path(__file__).parent / "format_1"
COLUMNS = {
    "item": ["b", "a", "b", None],
    "history": [["a", "é"], [], ["b"], ["é", "rare"]],
    "user": [-5, 7, 7, 7],
    "size": ["S", "M", "M", "L"],
    "city": ["oslo", "19119", None, "oslo"],
    "price": [1.0, 3.0, 1.0, 3.0],
    "age": [10, 20, 30, None],
}
SPEC = {
    ("item", "history"): Categorify(min_count=2, unknown_ids=2),
    "user": Categorify(),
    "size": Vocabulary(["S", "M"]),
    "city": Hash(100_000),
    "price": Normalize(),
    "age": Bucketize(3),
}


def load(source, **options):
    return read_columns(Loader(Dataset(source, device="cpu", **options), 99))


@pytest.fixture
def encoders():
    return Dataset(COLUMNS).fit(SPEC)


class TestFolder:
    def test_format_1_still_loads(self):
        loaded = Encoders.load(FROZEN)
        assert load(COLUMNS, encode=loaded) == {
            "item": [3, 4, 3, 0],
            "history": [[4, 5], [], [3], [5, 2]],
            "user": [3, 2, 2, 2],
            "size": [1, 2, 2, 0],
            "city": [80343, 11864, 0, 80343],
            "price": [-1, 1, -1, 1],
            "age": [1, 2, 3, 0],
        }
        assert loaded["user"].counts.tolist() == [0, 0, 3, 1]
        assert loaded["size"].counts is None
        assert loaded["item"] is loaded["history"]

    def test_format_1_is_what_is_written(self, encoders, tmp_path):
        encoders.save(tmp_path)
        assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(FROZEN))
        index = (tmp_path / "encoders.json").read_text()
        assert index == (FROZEN / "encoders.json").read_text()
        for path in FROZEN.glob("*.parquet"):
            assert pq.read_table(tmp_path / path.name) == pq.read_table(path)
        assert pq.read_table(tmp_path / json.loads(index)["encoders"][1]["file"]).to_pydict() == {
            "id": [0, 1, 2, 3],
            "value": [None, None, 7, -5],
            "count": [0, 0, 3, 1],
        }

    @pytest.mark.parametrize("values", [[b"\xff", b"", b"a"], [2**64 - 1, 0], ["", "a\0"]], ids=str)
    @pytest.mark.parametrize("min_count", [1, 9])
    def test_every_kind_of_vocabulary(self, tmp_path, monkeypatch, values, min_count):
        monkeypatch.setattr(stored_encoders, "_BATCH_ROWS", 2)
        column = pa.array(values, pa.uint64() if 0 in values else None)
        saved = Dataset({"../a": column}).fit({"../a": Categorify(min_count, unknown_ids=3)})
        saved.save(tmp_path)
        before, after = saved["../a"], Encoders.load(tmp_path)["../a"]
        ids = range(before.num_embeddings)
        assert (after.decode(ids), list(after.counts)) == (before.decode(ids), list(before.counts))

    def test_equal_values_keep_their_own_counts(self, tmp_path):
        dataset = Dataset({"a": [1, 1, 1, 2], "b": [1, 1, 2, None]})
        dataset.fit(dict.fromkeys("ab", Categorify())).save(tmp_path)
        assert [one.counts[2] for one in Encoders.load(tmp_path).values()] == [3, 2]

    def test_in_a_store(self, encoders):
        Dataset({"a": [1]}).fit({"a": Categorify()}).save("memory://bucket/encoders")
        encoders.save("memory://bucket/encoders")
        assert Encoders.load("memory://bucket/encoders") == encoders

    def test_a_save_that_is_killed_leaves_the_old_or_the_new(self, encoders, tmp_path, monkeypatch):
        folder, moments = tmp_path / "encoders", []
        new = Dataset({"item": ["z"], "user": [1]}).fit(
            {"item": Categorify(), "user": Categorify()}
        )
        encoders.save(folder)
        (folder / "model.pt").touch()

        def watched(step):
            def run(*arguments):
                moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
                return step(*arguments)

            return run

        with monkeypatch.context() as patch:
            for name in "move", "remove":
                patch.setattr(LocalTree, name, watched(getattr(LocalTree, name)))
            new.save(folder)
        found = [[encoders, new].index(Encoders.load(moment)) for moment in moments]
        assert found == sorted(found)
        assert set(found) == {0, 1}
        assert len(os.listdir(folder)) == 4
        encoders.save(moments[1])
        assert set(os.listdir(moments[1])) == {*os.listdir(FROZEN), "model.pt"}

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ('"version": 1', '"version": 2', "later format. Upgrade"),
            ('"mean": 2.0', '"mean": 3.0', "encoder of 'price'.*differs.*Restore"),
            ('"unknown_ids": 2', '"unknown_ids": 3', "encoder of 'item', 'history'.*Restore"),
            ('"Bucketize"', '"Other"', "encoder of 'age'.*Restore"),
            ('"vocabulary-', '"../vocabulary-', "not the name of a vocabulary"),
            ("{", "", r"encoders\.json.*Restore"),
        ],
    )
    def test_a_damaged_or_newer_index(self, tmp_path, old, new, message):
        index = shutil.copytree(FROZEN, tmp_path / "a") / "encoders.json"
        index.write_text(index.read_text().replace(old, new))
        with pytest.raises(DataError, match=message):
            Encoders.load(index.parent)

    def test_a_damaged_vocabulary_is_never_taken(self, tmp_path):
        saved = Dataset({"a": ["x", "y", "y"]}).fit({"a": Categorify()})
        saved.save(tmp_path)
        (path,) = tmp_path.glob("*.parquet")
        whole = path.read_bytes()
        flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, 400, 3))
        refused = []
        for content in whole[:-9], b"", *flipped:
            path.write_bytes(content)
            try:
                found = Encoders.load(tmp_path)
            except DataError as error:
                refused.append(str(error))
            else:
                assert (found, found["a"].counts.tolist()) == (saved, [0, 0, 2, 1])
        assert len(refused) > 2
        assert all("encoder of 'a'" in message and "Restore" in message for message in refused)
        path.unlink()
        with pytest.raises(DataError, match=f"there is no .*{path.name}"):
            Encoders.load(tmp_path)

    def test_a_folder_without_encoders(self, tmp_path):
        with pytest.raises(FileNotFoundError, match=r"Encoders\.save"):
            Encoders.load(tmp_path)


def test_a_written_dataset_keeps_its_encoders(encoders, tmp_path):
    dataset = Dataset(COLUMNS).encode(encoders)
    written = dataset.to_parquet(tmp_path)
    assert load(tmp_path) == load(COLUMNS, encode=encoders)
    assert written.schema == dataset.schema
    assert dataset.to_parquet(tmp_path, append=True).num_rows == 8
    with pytest.raises(DataError, match="encode= of 'price' is another"):
        dataset.encode({"price": Normalize(mean=0, std=1)}).to_parquet(tmp_path, append=True)


class TestNVTabular:
    """The files are laid out as by `_save_encodings` in NVTabular 23.08, or by earlier releases."""

    @staticmethod
    def write(path, values, first, **options):
        frame = pd.DataFrame({"a": values, "a_size": range(9, 9 - len(values), -1)})
        path.parent.mkdir(exist_ok=True)
        frame.set_index(pd.RangeIndex(first, first + len(values))).to_parquet(path, **options)
        return path

    @pytest.mark.parametrize("index", [None, True], ids=["described", "stored"])
    def test_ids_are_the_index(self, tmp_path, index):
        path = self.write(tmp_path / "unique.a.parquet", ["y", "x"], 3, index=index)
        vocabulary = Vocabulary.from_nvtabular(path)
        Encoders({"a": vocabulary}).save(tmp_path / "saved")
        for encode in {"a": vocabulary}, Encoders.load(tmp_path / "saved"):
            for column in (words := pa.array(["x", "y", "?", None])), words.dictionary_encode():
                assert load({"a": column}, encode=encode)["a"] == [4, 3, 2, 1]
            assert encode["a"].counts.tolist() == [0, 0, 0, 9, 8]

    def test_parts_and_several_unknown_ids(self, tmp_path):
        for part in range(11):
            self.write(tmp_path / f"unique.a.parquet/part.{part}.parquet", [100 + part], 6 + part)
        encode = {"a": Vocabulary.from_nvtabular(tmp_path / "unique.a.parquet")}
        ids = load({"a": range(111)}, encode=encode)["a"]
        assert (set(ids[:100]), ids[100:]) == ({2, 3, 4, 5}, list(range(6, 17)))

    def test_early_releases(self, tmp_path):
        path = self.write(tmp_path / "unique.a.parquet", [None, 8, 5], 0, index=False)
        encode = {"a": Vocabulary.from_nvtabular(path)}
        assert load({"a": [5, 8, 1, None]}, encode=encode)["a"] == [2, 1, 0, 0]

    def test_what_cannot_keep_its_ids(self, tmp_path):
        path = tmp_path / "unique.a.parquet"
        with pytest.raises(DataError, match="no such file"):
            Vocabulary.from_nvtabular(path)
        with pytest.raises(DataError, match="ids start at 0"):
            Vocabulary.from_nvtabular(self.write(path, ["x"], 3, index=False))
        with pytest.raises(ValueError, match="lists 'x' twice"):
            Vocabulary.from_nvtabular(self.write(path, ["x", "x"], 3))
        pd.DataFrame({"offset": [0, 1, 2, 3]}).to_parquet(tmp_path / "meta.a.parquet")
        with pytest.raises(DataError, match="single_table"):
            Vocabulary.from_nvtabular(self.write(path, ["x"], 50))
        pd.DataFrame({"a": [1], "b": [2], "a_b_size": [3]}).to_parquet(path)
        with pytest.raises(DataError, match="combines several columns"):
            Vocabulary.from_nvtabular(path)


RANK = """
import sys
from merlin_lite import Encoders
vocabulary = Encoders.load(sys.argv[1])["a"]
print(vocabulary.decode(300_000), flush=True)
sys.stdin.read()
"""


class TestRanksOnOneHost:
    @pytest.fixture
    def scratch(self, tmp_path, monkeypatch):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        return tmp_path / f"merlin_lite-{os.getuid()}"

    def test_a_shared_vocabulary_works_and_leaves_nothing(self, scratch, monkeypatch):
        monkeypatch.setattr(encoders_module, "_LARGE", 3)
        first, second = (Dataset(COLUMNS).fit(SPEC) for _ in range(2))
        assert len(list(scratch.glob("*.arrays"))) == 1
        assert second["item"].counts.tolist() == first["item"].counts.tolist()
        del first
        ids = second["item"]._encode(pa.array(["é", None, "b"]))
        assert (ids.tolist(), list(scratch.glob("*.arrays"))) == ([5, 0, 3], [])

    def test_a_folder_that_others_can_write_to_is_refused(self, scratch, monkeypatch):
        monkeypatch.setattr(encoders_module, "_LARGE", 3)
        scratch.mkdir()
        scratch.chmod(0o777)
        with pytest.raises(PermissionError, match="set TMPDIR"):
            Vocabulary([1, 2, 3])

    @pytest.mark.slow
    def test_ranks_map_the_same_pages_and_a_killed_one_is_cleared_up(self, scratch, tmp_path):
        with pytest.MonkeyPatch.context() as alone:
            alone.delenv("LOCAL_WORLD_SIZE")
            Encoders({"a": Vocabulary(np.arange(300_000))}).save(tmp_path / "saved")
        command = sys.executable, "-c", RANK, tmp_path / "saved"
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=child_environment(TMPDIR=tmp_path), **options) as other:
            assert other.stdout.readline() == "299999\n"
            (file,) = scratch.glob("*.arrays")
            own = Encoders.load(tmp_path / "saved")
            for process in other.pid, "self":
                lines = Path(f"/proc/{process}/maps").read_text().splitlines()
                assert [line.split()[-1] for line in lines if ".arrays" in line] == [str(file)]
            other.send_signal(signal.SIGKILL)
        del own
        file.touch()  # as it stays when all ranks are killed
        kept = Vocabulary(np.arange(300_001))
        assert [path == file for path in scratch.glob("*.arrays")] == [False]
        assert kept.decode(1) == 0


@pytest.mark.parametrize("place", ["", "encoders"])
@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.json"])
def test_encoders_saved_among_the_data_add_no_rows(tmp_path, name, place):
    frame = pd.DataFrame({"id": [5, 6], "value": ["x", "y"]})
    if name == "a.json":
        frame.to_json(tmp_path / name, orient="records", lines=True)
    else:
        getattr(frame, f"to_{name[2:]}")(tmp_path / name, index=False)
    Dataset(tmp_path).fit({"value": Categorify()}).save(tmp_path / place)
    assert Dataset(tmp_path).head(9).to_dict("list") == frame.to_dict("list")
    (vocabulary,) = tmp_path.rglob("vocabulary-*")
    assert Dataset(vocabulary).num_rows == 4
