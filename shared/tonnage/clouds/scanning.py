"""What the clouds' scans share: failures that stop nothing else, and counting a pool."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tonnage.model.discovery import Instance, Pool, PoolKind, ScanError
from tonnage.model.errors import SourceError, TonnageError, TransientError

T = TypeVar("T")
R = TypeVar("R")


class ScanErrors:
    """The failures of one account's scan, from any thread."""

    def __init__(self, account: str) -> None:
        self.account = account
        self._seen: set[ScanError] = set()

    def add(self, region: str | None, error: TonnageError, about: str = "") -> None:
        message = f"{about}: {error.message}" if about else error.message
        self._seen.add(
            ScanError(account=self.account, region=region, code=error.code, message=message)
        )

    @contextmanager
    def noted(self, region: str | None, about: str = "") -> Iterator[None]:
        """Record a cloud's failure, and go on after the block."""
        try:
            yield
        except (SourceError, TransientError) as error:
            self.add(region, error, about)

    def errors(self) -> tuple[ScanError, ...]:
        return tuple(sorted(self._seen, key=lambda error: (error.region or "", error.message)))


@contextmanager
def unless_deleted() -> Iterator[None]:
    """Leave the block if what it reads has been deleted since it was listed."""
    try:
        yield
    except SourceError as error:
        if error.code != "not_found":
            raise


def concurrently(read: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
    if len(items) < 2:
        return [read(item) for item in items]
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(read, items))
    finally:
        # Ctrl-C should not wait for work that has not begun.
        pool.shutdown(cancel_futures=True)


def counted_pool(
    name: str, kind: PoolKind, types: Iterable[str], running: Sequence[Instance] | None
) -> Pool:
    """`running` is `None` when the instances could not be read."""
    seen = {instance.instance_type for instance in running or () if instance.instance_type}
    spot = sum(instance.capacity_type == "spot" for instance in running or ())
    return Pool(
        name=name,
        kind=kind,
        instance_types=tuple(sorted({*types, *seen})),
        on_demand_nodes=None if running is None else len(running) - spot,
        spot_nodes=None if running is None else spot,
    )


def pem_from(encoded: str | None) -> str | None:
    """The clouds wrap a cluster's certificate authority in base64."""
    try:
        text = base64.b64decode(encoded or "").decode("ascii")
    except ValueError:
        return None
    return text if "-----BEGIN CERTIFICATE-----" in text else None
