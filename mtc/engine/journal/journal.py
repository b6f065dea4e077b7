"""The journal, as the engine's thread sees it."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mtc.engine.journal.archive import Archive
from mtc.engine.journal.database import Database
from mtc.engine.journal.files import ABSENT, Condition, Conditions, Files, Mention, Survey
from mtc.engine.journal.fingerprints import is_plain_array
from mtc.engine.journal.keys import Digests, Keys, text_mentions, values_of
from mtc.engine.journal.records import Record
from mtc.engine.journal.search import Search
from mtc.engine.journal.writer import Writer
from mtc.model.batch import Batch, Column, Constant
from mtc.model.indexing import NO_IDS, Ints, distinct, join, locate
from mtc.model.messages import Order
from mtc.model.packing import Packed, pack
from mtc.model.task import HIDDEN_FAMILIES, Task, Verify
from mtc.model.values import Objects, Values, take
from mtc.node import outputs
from mtc.node.legs import Known
from mtc.scheduler.events import Commit, LookedUp

_LONG_STREAK = 16  # Links of a chain that miss in a row before the rest are taken to miss too.
_SURVEY_SECONDS = 0.1
_IDLE_SECONDS = 5.0  # Without a lookup, after which stored values are dropped from memory.
_UNSURVEYED: Survey = {}


def _is_kept(task: Task) -> bool:
    """A stateful kernel must run, for the sake of its state."""
    in_driver = task.family in ("flow", *HIDDEN_FAMILIES)
    return task.options.journal and not (in_driver or task.stateful)


class Journal:
    def __init__(self, path: Path, verify: Verify = True) -> None:
        """`verify` is the engine's default for kernels."""
        self._verify = verify
        self._database = Database(path)
        self._writer = Writer(self._database)
        self._archive = Archive(self._database)
        self._keys = Keys()
        self._files = Files(path)
        self._surveys: dict[int, Survey] = {}  # By call.
        self._streaks: dict[bytes, int] = {}  # By code.
        self._asked = 0.0

    def submitted(self, batches: list[Batch]) -> list[bool]:
        """For each batch, whether its calls must go to `look_up` before they run."""
        return [_is_kept(batch.task) and self._needs_look(batch) for batch in batches]

    def _needs_look(self, batch: Batch) -> bool:
        if not self._database.is_empty or self._keys.code(batch.task).files:
            return True
        return batch.task.family != "kernel" and any(map(_may_name_files, batch.columns))

    def _is_verified(self, task: Task) -> bool:
        return task.verify(self._verify) is True

    def look_up(self, order: Order) -> LookedUp:
        self._asked = time.time()
        search = Search(order, self._archive, self._keys, self._files, self._verify)
        search.run()
        restored = search.restored
        misses = [*search.misses, *self._doomed(search, order, bool(restored))]
        return LookedUp(order, restored, join(list(self._survey(misses))))

    def _doomed(self, search: Search, order: Order, hit: bool) -> Iterator[tuple[Ints, Digests]]:
        """Calls behind a miss may still hit, if it gives the old value. These hardly will."""
        waiting = list(search.unanswered()) if search.misses else []
        if hit:
            self._streaks.clear()
        elif waiting:
            missed = distinct(join([ids for ids, _ in search.misses]))
            batches = (batch for batch in order.batches if (locate(missed, batch.ids) >= 0).any())
            for code in {self._keys.code(batch.task).digest for batch in batches}:
                self._streaks[code] = self._streaks.get(code, 0) + 1
        for batch in waiting:
            if self._streaks.get(self._keys.code(batch.task).digest, 0) >= _LONG_STREAK:
                yield batch.ids, self._keys.of(batch, None)

    def _survey(self, misses: Iterable[tuple[Ints, Digests]]) -> Iterator[Ints]:
        """Note how these calls' files are before they run. Yields those that there was time for."""
        survey: Survey = {}
        deadline = time.monotonic() + _SURVEY_SECONDS

        @functools.cache
        def sight(mentions: frozenset[Mention]) -> None:
            survey.update(
                (each, self._files.sight(each)) for each in mentions if each not in survey
            )

        for ids, keys in misses:
            sight(keys.shared)
            for row in sorted(keys.files):
                if survey and time.monotonic() > deadline:
                    ids = ids[: max(row, 1)]
                    sight(keys.files.get(0, frozenset()))
                    break
                sight(keys.files[row])
            if keys.shared or keys.files:
                self._surveys.update(dict.fromkeys(ids.tolist(), survey))
            yield ids

    def record(self, commit: Commit) -> None:
        """Queue committed values for the disk. A command's files must be in place by now."""
        known = Known(commit.imports + commit.values, NO_IDS)
        committed = distinct(join([ids for ids, _ in commit.values]))
        for batch in commit.batches:
            if _is_kept(batch.task) and len(ids := batch.ids[locate(committed, batch.ids) >= 0]):
                self._record(batch.only(ids), known)

    def _record(self, batch: Batch, known: Known) -> None:
        task, keys = batch.task, self._keys.of(batch, known)
        kind = self._keys.code(task).digest, self._is_verified(task)
        inputs = self._inputs(batch.ids, keys)
        for rows, values in values_of(known, batch.ids):
            calls = batch.ids[rows]
            if task.family != "command":
                made = self._returned(values)
            elif outputs.is_published(written := values.value(0)):  # It has a bundle to itself.
                in_place = pack(([], *written[1:]))  # Restored, it has nothing left to move.
                values, made = Objects([in_place]), {0: self._of_command(written)}
            else:
                continue
            files = None if inputs is None else list(take(inputs, rows))
            for row, conditions in made.items():
                files = files or [()] * len(calls)
                files[row] = tuple({each.path: each for each in files[row] + conditions}.values())
            classes = dict(self._keys.classes) if isinstance(values, Objects) else {}
            sections = [(len(calls), values)]
            self._writer.put(Record(*kind, calls, keys.words[rows], sections, files, classes))

    def _inputs(self, ids: Ints, keys: Digests) -> list[Conditions] | None:
        if not (keys.shared or keys.files):
            return None
        surveys = [self._surveys.pop(call, _UNSURVEYED) for call in ids.tolist()]
        judged: dict[Any, Condition | None] = {}

        def conditions(mentions: frozenset[Mention], survey: Survey) -> Conditions:
            sightings = [(mention, survey.get(mention)) for mention in sorted(mentions)]
            judged.update((s, self._files.condition(*s)) for s in sightings if s not in judged)
            return tuple(filter(None, map(judged.get, sightings)))

        different = {id(survey): survey for survey in surveys}
        shared = {key: conditions(keys.shared, survey) for key, survey in different.items()}
        files = [shared[id(survey)] for survey in surveys]
        whole: dict[tuple[frozenset[Mention], int], Conditions] = {}  # Many rows may pass one list.
        for row, mentions in keys.files.items():
            if (key := (mentions, id(surveys[row]))) not in whole:
                whole[key] = files[row] + conditions(mentions - keys.shared, surveys[row])
            files[row] = whole[key]
        return files if any(files) else None

    def _of_command(self, written: outputs.Written) -> Conditions:
        made, read, _ = written
        return (
            *(Condition(path, self._files.state(path), False) for path in read),
            *(Condition(final, self._files.state_as_made(final), True) for _, final, _ in made),
        )

    def _returned(self, values: Values) -> dict[int, Conditions]:
        """The files that results name are the calls' outputs."""
        if not isinstance(values, Objects):
            return {}
        kinds = set(map(type, values.items))
        mentions = text_mentions(values.items, bare=False) if str in kinds else {}
        for row, item in enumerate(values.items if Packed in kinds else ()):
            if _may_hold_paths(item):
                mentions[row] = self._keys.fingerprint(item).files
        found = {}
        for row, some in mentions.items():
            states = {each.path: self._files.sight(each).state for each in sorted(some)}
            if existing := [Condition(path, s, True) for path, s in states.items() if s != ABSENT]:
                found[row] = tuple(existing)
        return found

    def tick(self, now: float) -> None:
        if now - self._asked > _IDLE_SECONDS:
            self._archive.forget_values()

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._database.close()


def _may_name_files(column: Column) -> bool:
    values = column.values
    items = [values.value] if isinstance(values, Constant) else values
    kinds = set(map(type, items)) if isinstance(items, list) else set()
    packed = (item for item in items if type(item) is Packed) if Packed in kinds else ()
    return str in kinds or not all(map(is_plain_array, packed))


def _may_hold_paths(item: Any) -> bool:
    is_small = type(item) is Packed and type(item.data) is bytes
    return is_small and not is_plain_array(item) and b"pathlib" in item.data
