"""Where a program made and used its loaders, models and optimizers. See capture/in_process/origins.py."""

import msgspec

Stack = list[tuple[str, int]]  # the user's frames, outermost first: each a file's name and a line


class Entry(msgspec.Struct):
    what: str  # loader, model, optimizer or anomaly_detection
    kind: str  # its class
    made: Stack = []
    used: Stack | None = None
    settings: dict[str, int] = {}
    is_torchs: bool = False  # whether its class is
    # Of a model.
    device: str | None = None
    trains: bool = False
    # Of a loader. Only a timed run knows those from `is_stream` on.
    dataset: str = ""  # its class
    whole_dataset: str = ""  # the same, or for a Subset its whole; an older capture has none
    dataset_id: int = 0
    batch_size: int = 1  # known once it is used
    tensors: int = 0  # in a batch
    widths: list[tuple[int, int]] = []  # of its first batches, and how much of each was not padding
    times_made: int = 1  # by those lines
    passes: int = 0  # that have started new workers
    is_stream: bool = False
    sampler_of_steps: str = ""  # the sampler's class, if steps are made during a pass, unlike in a validation
    batches: int | None = None  # in an epoch
    draws_again: bool | None = None  # random numbers, for a sample that it has read before
    changes_as_read: str = ""  # the name of something in the dataset
    changes_later: str = ""  # the same, between epochs
    shared_file: str = ""  # the name of a file that was open beforehand, and from which it reads
    shared_connection: str = ""  # the same for a connection to a database
    functions: list[str] = []  # the user's that the dataset or the `collate_fn` holds


class Origins(msgspec.Struct):
    folder: str = ""  # the working folder, to which the files' names are relative
    files: dict[str, int | None] = {}  # the user's, each with its CRC-32
    entries: list[Entry] = []
    loop: Stack = []  # at a step's end
    lines_in_loop: Stack = []  # that were seen running after the first step

    def of(self, what: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.what == what]

    def used_loaders(self) -> list[Entry]:
        return [entry for entry in self.of("loader") if entry.used is not None]
