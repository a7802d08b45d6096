"""Going back to the versions of Delta and Iceberg tables that a checkpoint was saved on."""

from collections.abc import Sequence

from merlin_lite._errors import CheckpointError, DataError
from merlin_lite._sources.identity import Data, Version
from merlin_lite.io.dataset import Dataset
from merlin_lite.schema import Schema


def as_saved(dataset: Dataset, loaded: Data, saved: Sequence[Version]) -> Dataset | None:
    """None if there is no need or no way. `loaded` has the user's edits of the schema."""
    if not dataset._replay or len(saved) != len(loaded.versions) or tuple(saved) == loaded.versions:
        return None
    try:
        earlier: Dataset = dataset._replay(saved)
    except DataError as error:
        numbers = " and ".join(f"version={version.number}" for version in saved)
        raise CheckpointError(
            f"This state was saved on {numbers}, which cannot be opened with this dataset's "
            f"arguments: {error}\nOpen that version, or start an epoch afresh with set_epoch()."
        ) from error
    earlier._replay = dataset._replay
    # Columns may have come and gone since.
    gone = [column for column in earlier.schema if column.name not in loaded.columns.leaves]
    kept = {c.name: c for c in (*loaded.schema, *gone) if c.name in earlier._data.columns.leaves}
    order = [*earlier.schema.column_names, *kept] if gone else kept
    earlier.schema = Schema([kept[name] for name in dict.fromkeys(order) if name in kept])
    return earlier
