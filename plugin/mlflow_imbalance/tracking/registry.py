"""One registered model: its versions, its aliases, and the record of their moves."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from mlflow.exceptions import MlflowException
from pydantic import TypeAdapter

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production import format_1
from mlflow_imbalance.production.alias_history import Action, AliasMove
from mlflow_imbalance.tracking.store import Run, Store, unless_missing

if TYPE_CHECKING:
    from mlflow_imbalance.tracking.model_loading import StoredModel

DIGEST_TAG, MOVE_TAG = "imbalance.model_digest", "imbalance.move."
LABELS_TAG = "imbalance.labels"
DESCRIPTION_MARK = "**Gate: "
LONGEST_TEXT = 4000
MOVE_ADAPTER = TypeAdapter(AliasMove)


def check_names(name: str, alias: str) -> None:
    # These would end the name early in a models:/ URI or in a search.
    if not 0 < len(name) <= 200 or name != name.strip() or re.search(r'[/:@?#%"\\\x00-\x1f]', name):
        raise InputError(
            f'The model name is {name!r}. Use up to 200 characters, without / : @ ? # % " or \\.'
        )
    if not re.fullmatch(r"(?ai)(?!latest$|v\d+$)[\w-]{1,255}", alias):
        raise InputError(
            f"--alias is {alias!r}. Use letters, digits, _ and -; MLflow reserves 'latest' and "
            "names such as 'v1'."
        )


class Registry:
    def __init__(self, store: Store, name: str) -> None:
        self.client, self.name = store.client, name

    @classmethod
    def existing(cls, store: Store, name: str, alias: str) -> "Registry":
        check_names(name, alias)
        registry = cls(store, name)
        if registry._entry() is None:
            raise InputError(
                f"There is no registered model {name!r}. Check the name and MLFLOW_TRACKING_URI."
            )
        return registry

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def _entry(self) -> Any:
        return unless_missing(self.client.get_registered_model, self.name)

    def aliases(self) -> dict[str, int]:
        entry = self._entry()
        return {alias: int(version) for alias, version in entry.aliases.items()} if entry else {}

    def versions(self) -> dict[int, Any]:
        return {int(version.version): version for version in self._pages()}

    def _pages(self) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_model_versions(f'name = "{self.name}"', page_token=token)
            yield from page
            if not (token := page.token):
                return

    def version_of(self, model: "StoredModel") -> int | None:
        """The first version that holds this model, whoever registered it."""
        logged = self._logged_uri(model)
        for number, version in sorted(self.versions().items()):
            if DIGEST_TAG in version.tags:
                same = version.tags[DIGEST_TAG] == model.digest
            else:
                same = model.uri == self.uri(number)
                same |= version.source == logged
                same |= version.source == model.uri and model.uri.startswith("runs:/")
            if same:
                return number
        return None

    def _logged_uri(self, model: "StoredModel") -> str | None:
        """A folder may be a changed copy of the logged model whose id it bears."""
        model_id = model.description.model_id
        if not model_id or not model.uri.startswith(("models:/", "runs:/")):
            return None
        return unless_missing(self.client.get_logged_model, model_id) and f"models:/{model_id}"

    def register(self, model: "StoredModel", run: Run) -> int:
        """A model from outside the store is first copied into `run`, where it cannot vanish."""
        if (version := self.version_of(model)) is not None:
            return version
        try:
            self.client.create_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source, run_id = self._logged_uri(model), run.id
        model_id = source and model.description.model_id
        if source is None:
            self.client.log_artifacts(run.id, str(model.folder), "model")
            source = f"{self.client.get_run(run.id).info.artifact_uri}/model"
        else:
            run_id = self.client.get_logged_model(model_id).source_run_id
        created = self.client.create_model_version(
            self.name, source, run_id, {DIGEST_TAG: model.digest}, model_id=model_id
        )
        return int(created.version)

    def labels(self, version: int) -> tuple[Any, ...] | None:
        """The classes that a version was judged by when it was promoted, the positive one last."""
        tag = self.client.get_model_version(self.name, str(version)).tags.get(LABELS_TAG)
        return tuple(json.loads(tag)) if tag else None

    def annotate(self, version: int, tags: Mapping[str, str], description: str = "") -> None:
        """A description that someone wrote stays."""
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version), key, value[:LONGEST_TEXT])
        if description:
            old = self.client.get_model_version(self.name, str(version)).description
            if not old or old.startswith(DESCRIPTION_MARK):
                self.client.update_model_version(
                    self.name, str(version), description[:LONGEST_TEXT]
                )

    def point(self, alias: str, version: int) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(version))

    def release(self, alias: str, version: int) -> None:
        if self.aliases().get(alias) == version:
            self.client.delete_registered_model_alias(self.name, alias)

    def move(
        self, alias: str, version: int, previous: int | None, action: Action, run: Run
    ) -> AliasMove | None:
        """None if the alias has left `previous`. MLflow cannot test and move in one step."""
        key = f"{MOVE_TAG}{max(self._numbered_moves(), default=(0,))[0] + 1}"
        if self.aliases().get(alias) != previous:
            return None
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        move = AliasMove(now, self.name, alias, action, version, previous, run.id)
        # On the version, where the record outlives its run. It is written first, so that the alias
        # never moves without one, however this process ends.
        self.annotate(version, {key: json.dumps(asdict(move) | {"pending": True})})
        self.point(alias, version)
        self.annotate(version, {key: json.dumps(asdict(move))})
        return move

    def moves(self) -> list[AliasMove]:
        """Oldest first. A version that was copied from another model brings that one's tags."""
        holders: dict[str, int | None] = dict(self.aliases())
        moves = []
        for _, text in sorted(self._numbered_moves(), reverse=True):
            move, is_pending = parse_move(text)
            if move is None or move.name != self.name:
                continue
            # A move that was cut short counts if the alias is known to have got there.
            if not is_pending or holders.get(move.alias) == move.version:
                moves.append(move)
                holders[move.alias] = move.previous
        return moves[::-1]

    def _numbered_moves(self) -> Iterator[tuple[int, str]]:
        for version in self._pages():
            for key, text in version.tags.items():
                if key.startswith(MOVE_TAG) and (number := key.removeprefix(MOVE_TAG)).isdigit():
                    yield int(number), text


def parse_move(text: str) -> tuple[AliasMove | None, bool]:
    """Returns the move that a tag records, if it records one, and whether it was left pending."""
    try:
        record = json.loads(text) if text.startswith("{") else format_1.convert_move(text)
        return MOVE_ADAPTER.validate_python(record), record.get("pending", False)
    except ValueError:
        return None, False
