"""Looking into a stack, and breaking it. Only descendants of its own launcher are ever signalled."""

from contextlib import contextmanager, suppress

import psutil
import redis
from helpers import until

from heptad import stack
from heptad.store.partition import key_prefix


class Faults:
    def __init__(self, session):
        self.session = session
        self.redis = redis.Redis.from_url(session.stack.endpoints.redis_urls[0], decode_responses=True)

    def header(self, run):
        return self.redis.hgetall(f"{key_prefix(0)}run:default:{run.id}")

    def owner(self, run):
        """The process id of the run's instance, if it has one."""
        owner = self.header(run).get("owner")
        return owner and int(owner.split("/")[1])

    def instances(self, agent):
        deployment = self.session.call(self.session.deployer.deploy(agent)).deployment
        owners = self.redis.zrange(f"{key_prefix(0)}instances:{deployment}", 0, -1)
        return {int(owner.split("/")[1]) for owner in owners} & set(self.actors("Instance"))

    def query(self, sql, *parameters):
        return self.session.call(self.session.store.archive.query(sql, parameters))

    def archived(self, run):
        """Waits until only PostgreSQL has the run, and gives its journal."""
        until(lambda: not self.header(run))
        [(journal,)] = self.query("SELECT journal FROM heptad.runs WHERE id = %s", run.id)
        return journal

    def processes(self):
        launcher = psutil.Process(stack.status(self.session.settings).launcher_pid)
        return {process.pid: process for process in launcher.children(recursive=True)}

    def actors(self, kind):
        found = []
        for process in self.processes().values():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(f"ray::{kind}"):
                    found.append(process.pid)
        return found

    def service(self, name):
        return next(each.pid for each in stack.status(self.session.settings).services if each.name == name)

    def kill(self, pid):
        self.processes()[pid].kill()

    @contextmanager
    def suspended(self, *pids):
        everyone = self.processes()
        for pid in pids:
            everyone[pid].suspend()
        try:
            yield
        finally:
            for pid in pids:
                with suppress(psutil.NoSuchProcess):
                    everyone[pid].resume()

    def restart_everything(self):
        """Kills Redis, PostgreSQL, Ray and every actor at once, and waits until the servers are back."""
        before = {name: self.service(name) for name in ("ray", "keeper", "redis", "postgres")}
        everyone = self.processes()
        for pid in before.values():
            with suppress(psutil.NoSuchProcess):
                for process in (everyone[pid], *everyone[pid].children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        until(lambda: all(self.service(name) not in (None, pid) for name, pid in before.items()))
