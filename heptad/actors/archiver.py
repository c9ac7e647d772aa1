"""The archiver."""

from heptad.actors.base import Actor, Site
from heptad.runtime import archiver
from heptad.runtime.configuration import restore_config
from heptad.runtime.webhooks import announce_reviews


class Archiver(Actor):
    """Holds nothing. A batch that was copied and not yet released is copied again, to no effect."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self.keep_running(restore_config(self.store))
        self._archiver = archiver.Archiver(self.store)
        self.keep_running(self._archiver.serve())
        self.keep_running(announce_reviews(self.store))

    async def drain(self) -> None:
        for partition in self.store.partitions:
            while await self._archiver.copy_batch(partition):
                pass
