"""Keeps a service on the registry's production model, and on the last good one through faults."""

import io
import logging
import zipfile
from pathlib import Path

from foresail import modelfile
from foresail.atomic import replace_file
from foresail.core.forecast import NO_MODEL
from foresail.core.series import Series
from foresail.errors import ForesailError
from foresail.scaler.loop import ServiceLoop
from foresail.scaler.registry import RegistryReader, Version

PERIOD_S = 10

log = logging.getLogger(__name__)


class ModelWatcher:
    def __init__(
        self, registry: RegistryReader | None, model: str, loop: ServiceLoop, cache: Path
    ) -> None:
        self._registry, self._model, self._loop = registry, model, loop
        self._cache = cache / f"{model}.zip"
        self._version: Version | None = None
        self._serving = ""
        self._refused: dict[Version, str] = {}  # so that it is not downloaded at every look
        self._uncached: dict[str, bytes] = {}

    def check(self) -> None:
        if not self._serving and not (self._registry and self._restore()):
            no_seed = Series.of(0, self._loop.settings.step_s, [])
            self._loop.forecaster.use(NO_MODEL, "no model", no_seed)
            self._serving = "no model"
        if self._registry:
            try:
                self._follow(self._registry)
            except ForesailError as error:
                raise ForesailError(f"Going on with {self._serving}: {error}.") from None

    def _restore(self) -> bool:
        """Serve the cached model, so that a restart needs no registry."""
        try:
            with zipfile.ZipFile(self._cache) as archive:
                files = {name: archive.read(name) for name in modelfile.FILES}
                version = Version(archive.read("version").decode(), archive.comment.decode())
            self._serve(version, files)
        except FileNotFoundError:
            pass
        except (OSError, KeyError, ValueError, zipfile.BadZipFile, ForesailError) as error:
            log.warning(f"Ignoring the cached model: {error}.", extra={"service": self._loop.name})
        return bool(self._serving)

    def _follow(self, registry: RegistryReader) -> None:
        version = registry.production(self._model)
        if version is None:
            raise ForesailError(f"{self._model} has no production version")
        if version != self._version and version not in self._refused:
            try:
                files = registry.download(self._model, version)
                self._serve(version, files)
                self._uncached = files
            except modelfile.UnusableError as error:
                self._refused = {version: f"version {version.number} is unusable, as {error}"}
        if version in self._refused:
            raise ForesailError(self._refused[version])
        if self._uncached:
            self._store(version, self._uncached)
            self._uncached = {}

    def _serve(self, version: Version, files: dict[str, bytes]) -> None:
        bundle = modelfile.load(files, self._loop.settings.step_s)
        label = modelfile.label(bundle.model.kind, version.number)
        self._loop.forecaster.use(bundle.model, label, bundle.seed)
        self._version, self._serving = version, label
        log.info(f"Now serving {label}.", extra={"service": self._loop.name})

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
            raise ForesailError(f"it cannot be cached for a restart: {error.strerror}") from None
