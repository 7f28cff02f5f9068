"""One fault run: the traffic and the faults in step, then a calm store, and the checker's verdict."""

import asyncio
import json
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from opensearchpy import TransportError

from bench.catalog import watching_catalog
from bench.faults import approvals_checker, checker
from bench.faults.approvals import Approvals
from bench.faults.cluster import ROLES, RoleProcess
from bench.faults.hosts import ThisHost
from bench.faults.nemesis import Nemesis, plan
from bench.faults.traffic import PATIENCE, Traffic, patiently
from tests.stack import until

FAULTS_AT_ONCE = 3
STAGES_AT_ONCE = 3
# A rebuild and `verify` read the whole store, so they get longer than a call does.
WHOLE_STORE_SECONDS = 8 * PATIENCE


@dataclass
class Verdict:
    anomalies: list
    differences: list
    """What `turnlog verify` found."""
    caught: dict
    """For each planted fault, whether the checker found it."""

    @property
    def is_clean(self):
        return not self.anomalies and not self.differences and all(self.caught.values())


class FaultRun:
    """`servers` are those that faults may strike, by kind. The logs and the verdict are written to `folder`."""

    def __init__(self, stack, folder, *, seed, questions, faults, kinds, servers=None, new_host=ThisHost, say=print):
        self.stack, self.folder, self.say = stack, folder, say
        self.plan, self.made = plan(seed, faults, kinds), Counter()
        erasures = [stage for stage, fault in enumerate(self.plan) if fault.action == "erase"]
        self.traffic = Traffic(stack.client, seed, questions, faults, erasures)
        self.approvals = Approvals(self.traffic, stack.client, seed, faults, folder.resolve() / "writes.jsonl")
        self.roles = {
            role: [RoleProcess(stack, role, new_host(), folder / f"{role}-{copy}.log") for copy in (0, 1)]
            for role in ROLES
        }
        self.servers, self.catalog, self.nemesis = servers or {}, None, None
        self._began = time.monotonic()
        # About one stage's worth of topics, so that parking and reviving go on throughout.
        stack.settings |= {"live_topics": max(8, self.traffic.per_stage), "default_agent": "witness"}

    @property
    def _processes(self):
        return [process for pair in self.roles.values() for process in pair]

    def _note(self, text):
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        line = f"{minutes:2}:{seconds:02} {self.traffic.ledger.asked:7,} questions  {text}"
        with (self.folder / "timeline.log").open("a") as timeline:
            print(time.strftime("%H:%M:%SZ", time.gmtime()), line, file=timeline)
        self.say(line)

    async def run(self):
        for process in self._processes:
            await process.start()
        await patiently(self.stack.client.search)
        async with watching_catalog(self.stack) as self.catalog:
            self.nemesis = Nemesis(self.stack, self.roles | self.servers, self.traffic, self.catalog)
            await self.nemesis.probe()
            async with asyncio.TaskGroup() as tasks:
                await self._stages(tasks)
            self._note("every question has its outcome")
            await self._settle()
        differences = await self._verify()
        await asyncio.gather(*(process.end(gently=True) for process in self._processes))
        self._note("checking")
        return await asyncio.to_thread(self._check, differences)

    async def _stages(self, tasks):
        under_way = []

        def may_begin(fault):
            if self.traffic.unfinished > (STAGES_AT_ONCE - 1) * self.traffic.per_stage:
                return False
            if under_way and (fault.alone or under_way[0].alone):
                return False
            return len(under_way) < FAULTS_AT_ONCE and all(other.lane != fault.lane for other in under_way)

        async def strike(stage, fault):
            await asyncio.sleep(fault.pick / 5)  # So that the burst is under way.
            began = time.monotonic()
            was_made = await self.nemesis.strike(fault, stage)
            under_way.remove(fault)
            self.made[fault.target, fault.action] += was_made
            outcome = f"{time.monotonic() - began:.1f} s" if was_made else "found nothing to strike"
            self._note(f"fault {stage + 1} of {len(self.plan)}, {fault.action} {fault.target}: {outcome}")

        for stage, fault in enumerate(self.plan):
            await until(lambda fault=fault: may_begin(fault), 2 * PATIENCE)
            under_way.append(fault)
            self.traffic.release(stage, tasks)
            self.approvals.release(stage, tasks)
            tasks.create_task(strike(stage, fault))
            if stage == len(self.plan) // 4:
                tasks.create_task(self._rebuild())

    async def _rebuild(self):
        """The first is killed once it has made its indices. Another may fail in an outage, and is run again."""

        async def has_two_generations():
            with suppress(TransportError):
                return (
                    len(await self.stack.opensearch.indices.get_alias(index=f"{self.stack.prefix}-interactions-*")) > 1
                )

        with (self.folder / "rebuild.log").open("a") as log:
            for attempt in range(20):
                process = self.stack.spawn("rebuild", stderr=log, stdout=subprocess.DEVNULL)
                async with asyncio.timeout(WHOLE_STORE_SECONDS):
                    while process.poll() is None:
                        if attempt == 0 and await has_two_generations():
                            process.kill()
                        await asyncio.sleep(0.05)
                self._note(f"a rebuild ended with {process.returncode}")
                if attempt and process.returncode == 0:
                    return
        raise AssertionError("no rebuild finished")

    async def _settle(self):
        """Topics that are to go get a minute to do so. Any that is left then is the checker's to count."""
        await self.nemesis.probe()
        await self.catalog.calm(2)
        for _ in range(30):
            if not await asyncio.to_thread(checker.orphan_topics, self.stack.settings["kafka"], self.stack.prefix):
                return
            await asyncio.sleep(2)

    async def _verify(self):
        self._note("verifying")
        with (report := self.folder / "verify.jsonl").open("w") as file:
            process = self.stack.spawn("verify", "--json", stdout=file, stderr=file, timeout_seconds=120)
            code = await asyncio.to_thread(process.wait, WHOLE_STORE_SECONDS)
        lines = report.read_text().splitlines()
        return (lines[:-1] or lines or [f"verify ended with {code}"]) if code else []

    def _check(self, differences):
        ledger, settings = self.traffic.ledger, self.stack.settings
        acknowledged = {"questions": ledger.questions, "deleted": sorted(ledger.deleted)}
        (self.folder / "acknowledged.json").write_text(json.dumps(acknowledged))
        seen = checker.observe(settings["kafka"], settings["opensearch"], self.stack.prefix)
        paid = self.approvals.cases, ledger.deleted, approvals_checker.read_writes(self.approvals.record), seen.logs
        anomalies = [*checker.anomalies(ledger, seen), *approvals_checker.anomalies(*paid)]
        (self.folder / "anomalies.log").write_text("".join(f"{each}\n" for each in anomalies))
        caught = checker.catches_planted_faults(ledger, seen) | approvals_checker.catches_planted_faults(*paid)
        return Verdict(anomalies, differences, caught)
