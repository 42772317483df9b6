"""Reads that the scan can do without, as long as it says so."""

from collections.abc import Sequence
from typing import TypeVar

from tonnage.model.notices import Notice
from tonnage.sources.kubernetes.client import KubeClient
from tonnage.sources.kubernetes.config import KubeApiMissingError, KubeForbiddenError

Item = TypeVar("Item")


class OptionalReads:
    def __init__(self, kube: KubeClient) -> None:
        self.kube = kube
        self._warnings: dict[object, Notice] = {}

    @property
    def warnings(self) -> list[Notice]:
        return list(self._warnings.values())

    def warn(self, code: str, message: str, *, about: str | None = None) -> None:
        """Only the first warning `about` a thing is kept."""
        self._warnings.setdefault((code, about or message), Notice(code, message))

    def forbidden(self, error: KubeForbiddenError, loss: str) -> None:
        self.warn(error.code, f"{loss}. {error.message}", about=error.resource)

    def items(self, paths: Sequence[str], kind: type[Item], loss: str) -> list[Item] | None:
        """From the first of the API versions that is served. `None` if it is forbidden."""
        for path in paths:
            try:
                return self.kube.list(path, kind)
            except KubeApiMissingError:
                continue
            except KubeForbiddenError as error:
                self.forbidden(error, loss)
                return None
        return []
