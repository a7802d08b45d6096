import pickle
from pathlib import Path

import lightning
import pytest
import pytorch_lightning
import torch
from deltalake import write_deltalake
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from merlin_lite import Dataset, Loader
from tests.distributed.launching import LOOPBACK, Launch, read_records
from tests.frameworks.running import EPOCHS, ratings_in, run_example
from tests.support import batch_ids, flat, loader_threads, numbered_table

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "error:::merlin_lite")

ROWS, STEPS = 15, 4
BY_STEPS = {"max_epochs": None, "max_steps": EPOCHS * STEPS}
AFTER_A_STEP = (
    *("on_train_batch_end", "on_validation_start", "on_validation_batch_end"),
    *("on_validation_end", "on_train_epoch_end"),
)
BEFORE_A_STEP = "on_train_epoch_start", "on_train_batch_start"


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.evaluated = [], []

    def training_step(self, batch):
        self.trained += batch_ids([batch])
        return (self.weight - batch[0]["half"]).square().mean()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.evaluated += batch_ids([batch])

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Saver(lightning.Callback):
    """Saves in each of these hooks, and notes how many steps had been trained."""

    def __init__(self, folder, hooks):
        self.folder, self.saved = folder, []
        for hook in hooks:
            setattr(self, hook, lambda trainer, task, *_, hook=hook: self.save(trainer, task, hook))

    def save(self, trainer, task, hook):
        if not trainer.sanity_checking:
            path = self.folder / f"{len(self.saved)}-{hook}.ckpt"
            trainer.save_checkpoint(path)
            self.saved.append((path, len(task.trained)))


def new_loader(shuffle=True, rows=ROWS, batch_size=4):
    return Loader(Dataset(numbered_table(rows)), batch_size, shuffle)


def new_trainer(callbacks=(), **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return lightning.Trainer(
        accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=saves, **quiet, **options
    )


def fit(*callbacks, task=None, loader=None, validate=False, resume=None, **options):
    task, validation = task or Task(), new_loader(shuffle=False) if validate else None
    trainer = new_trainer(callbacks, **{"max_epochs": EPOCHS} | options)
    trainer.fit(task, loader or new_loader(), validation, ckpt_path=resume)
    return task


@pytest.fixture(scope="module")
def epochs():
    loader = new_loader()
    return [batch_ids(loader) for _ in range(EPOCHS)]


def test_each_epoch_has_a_new_order(epochs):
    assert fit().trained == flat(epochs)
    assert not loader_threads()


def test_an_epoch_that_is_cut_short_is_followed_by_a_new_one(epochs):
    assert fit(limit_train_batches=3).trained == flat(epoch[:3] for epoch in epochs)


def test_validation_reads_every_row_each_time_even_after_the_sanity_check():
    whole = batch_ids(new_loader(shuffle=False))
    assert fit(validate=True, val_check_interval=2).evaluated == whole[:2] + whole * 2 * EPOCHS


@pytest.mark.parametrize("stage", ["validate", "test", "predict"])
def test_several_loaders_are_evaluated_in_turn(stage):
    task = Task()
    getattr(new_trainer(), stage)(task, [new_loader(False, 6), new_loader(False, 3)])
    assert task.evaluated == [[0, 1, 2, 3], [4, 5], [0, 1, 2]]


@pytest.mark.parametrize(
    ("hooks", "options"),
    [
        (AFTER_A_STEP, {}),
        (AFTER_A_STEP, {"validate": True}),
        (AFTER_A_STEP, {"validate": True, "val_check_interval": 2}),
        (AFTER_A_STEP, {"validate": True, "limit_train_batches": 3}),
        (AFTER_A_STEP, {"validate": True, **BY_STEPS}),
        (AFTER_A_STEP, BY_STEPS),
        (BEFORE_A_STEP, {"validate": True}),
        (BEFORE_A_STEP, BY_STEPS),
    ],
    ids=[
        *("plain", "validated", "validated_in_mid_epoch", "limited", "validated_max_steps"),
        *("max_steps", "before_a_step", "before_a_step_max_steps"),
    ],
)
def test_resuming_is_exact_from_any_hook(tmp_path, hooks, options):
    saver = Saver(tmp_path, hooks)
    whole = fit(saver, **options)
    assert len(saver.saved) >= len(whole.trained) > 0
    for path, steps in saver.saved:
        if steps <= 2 * STEPS:
            resumed = fit(resume=path, **options)
            assert resumed.trained == whole.trained[steps:], path.name
            assert resumed.weight == whole.weight


@pytest.mark.parametrize(
    ("when", "steps"),
    [
        ({}, [4, 8, 12]),
        ({"save_on_train_epoch_end": False}, [4, 8, 12]),
        ({"every_n_train_steps": 2}, [2, 4, 6, 8, 10, 12]),
    ],
)
def test_resuming_is_exact_from_model_checkpoint(tmp_path, epochs, when, steps):
    fit(ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when), validate=True)
    for step in steps:
        resumed = fit(resume=tmp_path / f"step={step}.ckpt", validate=True)
        assert resumed.trained == flat(epochs)[step:]


@pytest.mark.parametrize("step", [STEPS, STEPS + 1])
def test_a_resumed_run_can_itself_be_resumed(tmp_path, epochs, step):
    fit(ModelCheckpoint(tmp_path / "first", "{step}", every_n_train_steps=step, save_top_k=-1))
    saver = Saver(tmp_path, ["on_train_batch_end", "on_train_epoch_end"])
    fit(saver, resume=tmp_path / "first" / f"step={step}.ckpt")
    assert len(saver.saved) == EPOCHS * STEPS - step + 2
    for path, steps in saver.saved:
        assert fit(resume=path).trained == flat(epochs)[step + steps :], path.name


class Scheduled(Task):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == EPOCHS * STEPS
        return super().configure_optimizers()


def test_estimating_steps_keeps_the_position(tmp_path, epochs):
    saver = Saver(tmp_path, ["on_train_batch_end"])
    fit(saver, task=Scheduled())
    for path, steps in saver.saved:
        assert fit(task=Scheduled(), resume=path).trained == flat(epochs)[steps:]


@pytest.mark.parametrize("batch_size", [2, 7])
def test_another_batch_size_gives_each_remaining_row_once(tmp_path, epochs, batch_size):
    saver = Saver(tmp_path, ["on_train_batch_end", "on_validation_end", "on_train_epoch_end"])
    fit(saver, validate=True, max_epochs=2)
    for path, steps in saver.saved:
        resumed = fit(loader=new_loader(batch_size=batch_size), validate=True, resume=path)
        assert flat(resumed.trained) == flat(flat(epochs)[steps:]), path.name


def test_batches_whose_gradients_were_only_accumulated_come_again(tmp_path):
    saver = Saver(tmp_path, ["on_train_batch_end"])
    whole = fit(saver, accumulate_grad_batches=3)
    for (path, _), applied in zip(saver.saved, [0, 0, 3, 4, 4, 4, 7, 8], strict=False):
        resumed = fit(resume=path, accumulate_grad_batches=3)
        assert (resumed.trained, resumed.weight) == (whole.trained[applied:], whole.weight)


@pytest.mark.parametrize("hook", ["on_train_epoch_end", "on_train_end"])
def test_an_epoch_that_max_steps_interrupted_is_finished(tmp_path, epochs, hook):
    saver = Saver(tmp_path, [hook])
    fit(saver, max_steps=STEPS + 2)
    assert fit(resume=saver.saved[-1][0]).trained == flat(epochs)[STEPS + 2 :]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_a_loader_inside_a_dataloader_resumes_too(tmp_path, epochs, options):
    def wrapped():
        return DataLoader(new_loader(), batch_size=None, **options)

    saver = Saver(tmp_path, ["on_train_batch_end", "on_train_epoch_end"])
    assert fit(saver, loader=wrapped()).trained == flat(epochs)
    for path, steps in saver.saved[2:7]:
        assert fit(loader=wrapped(), resume=path).trained == flat(epochs)[steps:], path.name


def test_a_wrapped_loader_keeps_epochs_of_its_own(tmp_path):
    def wrapped():
        loader = new_loader()
        loader.set_epoch(5)  # as after a Tuner, or an earlier Trainer
        return DataLoader(loader, batch_size=None)

    saver, reference = Saver(tmp_path, ["on_train_batch_end"]), wrapped()
    expected = flat(batch_ids(reference)[:3] for _ in range(EPOCHS))
    assert fit(saver, loader=wrapped(), limit_train_batches=3).trained == expected
    for path, steps in saver.saved:
        assert fit(loader=wrapped(), limit_train_batches=3, resume=path).trained == expected[steps:]


def test_other_uses_of_the_loader_do_not_change_what_is_saved(tmp_path, epochs):
    class Looking(Task):
        def on_train_batch_end(self, *_):
            next(iter(loader))

    loader, saver = new_loader(), Saver(tmp_path, ["on_validation_end", "on_train_epoch_end"])
    fit(saver, task=Looking(), loader=loader, validate=True, val_check_interval=2)
    for path, steps in saver.saved:
        assert fit(resume=path, validate=True).trained == flat(epochs)[steps:], path.name


def test_a_finished_job_may_be_run_again_and_then_go_on_with_new_data(tmp_path):
    path = None
    for _ in range(2):
        trainer = new_trainer(max_epochs=1)
        trainer.fit(Task(), new_loader(), ckpt_path=path)
        trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    trained = fit(loader=new_loader(rows=30), resume=path, max_epochs=2).trained
    assert sorted(flat(trained)) == list(range(30))


def test_other_loaders_are_left_alone_under_either_package_name(tmp_path):
    trainer = new_trainer(max_epochs=1)
    trainer.fit(Task(), DataLoader(Dataset(numbered_table(ROWS)).rows(), 4))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert "merlin_lite" not in torch.load(tmp_path / "a.ckpt")
    for callbacks in trainer.callbacks, pytorch_lightning.Trainer(logger=False).callbacks:
        copies = pickle.loads(pickle.dumps(callbacks))
        assert [type(callback).__name__ for callback in copies].count("ExactResume") == 1


# ---- Under DDP, with ranks that Lightning starts after the loaders are made


def test_the_example_trains_validates_and_resumes_on_two_ranks(tmp_path):
    def run(*arguments):
        saving = f"--checkpoints={tmp_path}", "--save-every=11"  # of 8 steps to an epoch
        options = "--devices=2", *saving, *arguments
        return run_example("with_lightning", [], tmp_path, *options, rows=5001)

    whole, rows = run(), ratings_in(tmp_path)
    whole.assert_trained_on([row for row in rows if row[0] >= 20])
    validated = flat(flat(rank["validation"] for rank in whole.ranks))
    # The sanity check's two steps cover them all as well.
    assert sorted(validated) == sorted([row for row in rows if row[0] < 20] * (1 + EPOCHS))
    run(f"--resume={tmp_path / 'step=11.ckpt'}").assert_continues(whole, after=11)


def test_batches_are_made_on_the_trainers_gpus(tmp_path):
    probe = Path(__file__).with_name("simulated_trainer.py")
    with Launch(probe, tmp_path, MASTER_ADDR=LOOPBACK) as job:
        job.finish()
    ranks = read_records(tmp_path)
    assert [rank["devices"] for rank in ranks] == [["cuda:2"], ["cuda:3"]]
    assert [rank["contexts"] for rank in ranks] == [[2], [3]]
    assert sorted(flat(rank["ids"] for rank in ranks)) == list(range(21))


@pytest.mark.parametrize("rows", [5, 30])
@pytest.mark.parametrize("workers", [None, 2])
def test_a_table_resumes_on_the_version_that_was_saved(tmp_path, rows, workers):
    def table():
        loader = Loader(Dataset(tmp_path / "table"), 4, shuffle=True)
        return DataLoader(loader, None, num_workers=workers) if workers else loader

    write_deltalake(tmp_path / "table", numbered_table(ROWS))
    saver = Saver(tmp_path, ["on_train_batch_end"])
    whole = fit(saver, loader=table(), validate=True)
    write_deltalake(tmp_path / "table", numbered_table(rows), mode="overwrite")
    for path, steps in saver.saved[0], saver.saved[STEPS + 2]:
        resumed = fit(loader=table(), validate=True, resume=path)
        assert resumed.trained == whole.trained[steps:], path.name
        assert len(resumed.evaluated) >= STEPS * (EPOCHS - steps // STEPS)


def test_steps_that_were_estimated_on_a_smaller_version_cut_no_epoch_short(tmp_path):
    class Estimating(Task):
        def train_dataloader(self):
            return Loader(Dataset(tmp_path / "table"), 4, shuffle=True)

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches
            return super().configure_optimizers()

    write_deltalake(tmp_path / "table", numbered_table(ROWS))
    saver, whole, resumed = Saver(tmp_path, ["on_train_batch_end"]), Estimating(), Estimating()
    new_trainer([saver], max_epochs=2).fit(whole)
    write_deltalake(tmp_path / "table", numbered_table(5), mode="overwrite")
    new_trainer(max_epochs=2).fit(resumed, ckpt_path=saver.saved[STEPS - 1][0])
    assert resumed.trained == whole.trained[STEPS:]
