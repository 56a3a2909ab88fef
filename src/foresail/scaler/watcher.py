"""Keeps a service on the registry's production model, and on the last good one through faults."""

import io
import zipfile
from pathlib import Path

import structlog

from foresail import modelfile
from foresail.atomic import replace_file
from foresail.errors import ForesailError
from foresail.scaler.loop import ServiceLoop
from foresail.scaler.registry import RegistryReader, Version

PERIOD_S = 10

log = structlog.get_logger()


class ModelWatcher:
    def __init__(
        self, registry: RegistryReader, model: str, loop: ServiceLoop, cache: Path
    ) -> None:
        self._registry, self._model, self._loop = registry, model, loop
        self._cache = cache / f"{model}.zip"
        self._version: Version | None = None
        self._serving = "no model"

    def restore(self) -> None:
        """Serve the cached model, so that a restart needs no registry."""
        try:
            with zipfile.ZipFile(self._cache) as archive:
                files = {name: archive.read(name) for name in modelfile.FILES}
                self._serve(
                    Version(archive.read("version").decode(), archive.comment.decode()), files
                )
        except FileNotFoundError:
            pass
        except (OSError, KeyError, zipfile.BadZipFile, ForesailError) as error:
            log.warning(f"Ignoring the cached model: {error}.", service=self._loop.name)

    def check(self) -> None:
        try:
            version = self._registry.production(self._model)
            if version is None:
                raise ForesailError(f"{self._model} has no production version")
            if version == self._version:
                return
            files = self._registry.download(self._model, version)
            self._serve(version, files)
        except ForesailError as error:
            raise ForesailError(f"Going on with {self._serving}: {error}.") from None
        self._store(version, files)

    def _serve(self, version: Version, files: dict[str, bytes]) -> None:
        bundle = modelfile.load(files, self._loop.settings.step_s)
        label = modelfile.label(bundle.model.kind, version.number)
        self._loop.use(bundle.model, label, bundle.seed)
        self._version, self._serving = version, label
        log.info(f"Now serving {label}.", service=self._loop.name)

    def _store(self, version: Version, files: dict[str, bytes]) -> None:
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
            archive.writestr("version", version.number)
            archive.comment = version.run_id.encode()
        try:
            replace_file(self._cache, packed.getvalue())
        except OSError as error:
            raise ForesailError(f"Cannot cache the model for a restart: {error}.") from None
