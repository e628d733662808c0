"""Reads and changes a registered model's versions, aliases and alias history."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production import format_1
from mlflow_imbalance.production.alias_history import Action, AliasMove
from mlflow_imbalance.tracking.store import Run, Store, get_or_none, search_all, suppress_code

if TYPE_CHECKING:
    from mlflow_imbalance.tracking.model_loading import StoredModel

DIGEST_TAG, MOVE_TAG = "imbalance.model_digest", "imbalance.move."
LABELS_TAG = "imbalance.labels"
DESCRIPTION_PREFIX = "**Gate: "
MAX_TEXT_LENGTH = 4000
MOVE_ADAPTER = TypeAdapter(AliasMove)


def check_names(name: str, alias: str) -> None:
    """Raises InputError for a model name or an alias that MLflow cannot use."""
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
    """Gives access to one registered model, which need not exist yet."""

    def __init__(self, store: Store, name: str) -> None:
        self.client, self.name = store.client, name

    @classmethod
    def existing(cls, store: Store, name: str, alias: str) -> "Registry":
        """Returns the registered model, or raises InputError if there is none of that name."""
        check_names(name, alias)
        registry = cls(store, name)
        if registry._registered_model() is None:
            raise InputError(
                f"There is no registered model {name!r}. Check the name and MLFLOW_TRACKING_URI."
            )
        return registry

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def _registered_model(self) -> Any:
        return get_or_none(self.client.get_registered_model, self.name)

    def aliases(self) -> dict[str, int]:
        entry = self._registered_model()
        return {alias: int(version) for alias, version in entry.aliases.items()} if entry else {}

    def versions(self) -> dict[int, Any]:
        found = search_all(self.client.search_model_versions, f'name = "{self.name}"')
        return {int(version.version): version for version in found}

    def version_of(self, model: "StoredModel") -> int | None:
        """Returns the first version that holds this model, whoever registered it, or None."""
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
        """Returns the URI of the logged model in this store that `model` is, or None.

        A folder never counts, as it may be a changed copy of the logged model whose id it has.
        """
        model_id = model.description.model_id
        if not model_id or not model.uri.startswith(("models:/", "runs:/")):
            return None
        return get_or_none(self.client.get_logged_model, model_id) and f"models:/{model_id}"

    def register(self, model: "StoredModel", run: Run) -> int:
        """Returns the model's version, registering it first if need be.

        A model from outside the store is first copied into `run`, so that it stays available.
        """
        if (version := self.version_of(model)) is not None:
            return version
        with suppress_code("RESOURCE_ALREADY_EXISTS"):
            self.client.create_registered_model(self.name)
        source, run_id = self._logged_uri(model), run.id
        model_id = source and model.description.model_id
        if source is None:
            self.client.log_artifacts(run.id, str(model.folder), "model")
            source = f"{run.fetch().info.artifact_uri}/model"
        else:
            run_id = self.client.get_logged_model(model_id).source_run_id
        tags = {DIGEST_TAG: model.digest}
        new = self.client.create_model_version(self.name, source, run_id, tags, model_id=model_id)
        return int(new.version)

    def labels(self, version: int) -> tuple[Any, ...] | None:
        """Returns the classes that a version was evaluated with at promotion, the positive last."""
        tag = self.client.get_model_version(self.name, str(version)).tags.get(LABELS_TAG)
        return tuple(json.loads(tag)) if tag else None

    def annotate(self, version: int, tags: Mapping[str, str], description: str = "") -> None:
        """Sets a version's tags, and its description unless a user has written one."""
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version), key, value[:MAX_TEXT_LENGTH])
        if description:
            old = self.client.get_model_version(self.name, str(version)).description
            if not old or old.startswith(DESCRIPTION_PREFIX):
                text = description[:MAX_TEXT_LENGTH]
                self.client.update_model_version(self.name, str(version), text)

    def set_alias(self, alias: str, version: int) -> None:
        """Sets an alias without recording a move."""
        self.client.set_registered_model_alias(self.name, alias, str(version))

    def delete_alias(self, alias: str, version: int) -> None:
        """Deletes an alias if it points to `version`."""
        if self.aliases().get(alias) == version:
            self.client.delete_registered_model_alias(self.name, alias)

    def move(
        self, alias: str, version: int, previous: int | None, action: Action, run: Run
    ) -> AliasMove | None:
        """Moves an alias from `previous` to `version`, and records and returns the move.

        Returns None if the alias no longer points to `previous`. MLflow cannot test and move an
        alias atomically.
        """
        key = f"{MOVE_TAG}{max(self._numbered_moves(), default=(0,))[0] + 1}"
        if self.aliases().get(alias) != previous:
            return None
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        move = AliasMove(now, self.name, alias, action, version, previous, run.id)
        # The record is a tag on the version, so that it outlives its run. It is written first, so
        # that the alias never moves without one, however this process ends.
        self.annotate(version, {key: json.dumps(asdict(move) | {"pending": True})})
        self.set_alias(alias, version)
        self.annotate(version, {key: json.dumps(asdict(move))})
        return move

    def moves(self) -> list[AliasMove]:
        """Returns the recorded moves of this model's aliases, oldest first.

        A version that was copied from another model brings that one's tags, which are skipped.
        """
        alias_versions: dict[str, int | None] = dict(self.aliases())
        moves = []
        for _, text in sorted(self._numbered_moves(), reverse=True):
            move, is_pending = parse_move(text)
            if move is None or move.name != self.name:
                continue
            # An interrupted move counts only if the alias is known to have reached its version.
            if not is_pending or alias_versions.get(move.alias) == move.version:
                moves.append(move)
                alias_versions[move.alias] = move.previous
        return moves[::-1]

    def _numbered_moves(self) -> Iterator[tuple[int, str]]:
        for version in self.versions().values():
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
