"""A workload that Readyby renders: its plan, kept or made anew, and the children that follow from it."""

from collections.abc import Callable

from readyby.api import names
from readyby.api.errors import SpecError
from readyby.api.finding import Finding
from readyby.api.reasons import Reason
from readyby.api.record import PlanRecord
from readyby.api.resource import LLMDeployment
from readyby.cluster import kinds
from readyby.cluster.client import Object
from readyby.cluster.events import Events
from readyby.cluster.kinds import Ref
from readyby.controller.children import Children
from readyby.controller.context import Context
from readyby.controller.gateway import GatewayKeeper
from readyby.controller.planning import Planner
from readyby.controller.workload import Workload
from readyby.lifecycle import plans
from readyby.lifecycle.live import Live
from readyby.lifecycle.ownership import Ownership, ownership
from readyby.lifecycle.replicas import Replicas
from readyby.manifests.children import render, revision_of


class _Rendering:
    """A spec and a record, with the objects that they give."""

    def __init__(self, resource: LLMDeployment, record: PlanRecord) -> None:
        self.resource = resource
        self.record = record
        self.objects: list[Object] = render(resource, record)
        self.revision = revision_of(self.objects[0])


class RenderedWorkload:
    def __init__(self, context: Context, events: Events, children: Children, wake: Callable[[], None]) -> None:
        self._context = context
        self._events = events
        self._children = children
        self.gateway = GatewayKeeper(context, children)
        self._planner = Planner(context, wake)
        self._record: PlanRecord | None = None  # what is applied; kept here too, to outlive a deleted workload
        self._applied: _Rendering | None = None
        self._has_looked_for_record = False

    def stop(self) -> None:
        self._planner.stop()

    async def sync(self, resource: LLMDeployment, *, take_edits: bool) -> Workload:
        """Without `take_edits`, as when no plan exists for an edit, the last good objects stay."""
        await self._load_record(resource)
        wanted = self._wanted(resource) if take_edits else None
        rendering = wanted if isinstance(wanted, _Rendering) else self._applied
        problem, existed = None, self._workload(resource)[1] is not None
        if rendering and not resource.spec.suspend:
            objects = self.gateway.around(rendering.resource, rendering.record, rendering.objects)
            if (problem := await self._children.converge(objects)) is None:
                await self.gateway.retire(rendering.resource)
            if problem is None or self._is_stored(rendering):
                await self._announce(rendering.record)
                self._applied, self._record = rendering, rendering.record

        ref, live = self._workload(resource)
        replicas = self._replicas(resource, revision_of(live.body) if live else None)
        is_planned = isinstance(wanted, _Rendering) and self._record is not None
        return Workload(
            ref=ref if live else None,
            live=live,
            replicas=replicas,
            gpus=sum(pod.gpus for pod in self._context.cache.pods((ref.namespace, ref.name)) if pod.scheduled),
            rolling_out=replicas.outdated > 0,
            problem=problem,
            record=self._record,
            plan_problem=wanted if isinstance(wanted, Finding) else None,
            planning=take_edits and wanted is None,
            better_plan=self._better_plan(resource) if is_planned else None,
            gateways=self.gateway.pods(resource),
            gateway_trouble=self.gateway.trouble(self._applied.resource) if self._applied else None,
            is_new=not existed and not replicas.serving,
        )

    def _workload(self, resource: LLMDeployment) -> tuple[Ref, Live | None]:
        ref = Ref(kinds.DEPLOYMENT, resource.metadata.namespace or "", resource.metadata.name)
        return ref, self._children.live().get(ref)

    def _replicas(self, resource: LLMDeployment, revision: str | None) -> Replicas:
        pods = self._context.cache.pods((resource.metadata.namespace or "", resource.metadata.name))
        return Replicas(tuple(pod for pod in pods if pod.role == names.SERVER_ROLE), revision)

    def _is_stored(self, rendering: _Rendering) -> bool:
        _, live = self._workload(rendering.resource)
        wanted = rendering.objects[0]["metadata"]["annotations"][names.APPLIED_ANNOTATION]
        return live is not None and live.annotations.get(names.APPLIED_ANNOTATION) == wanted

    async def _load_record(self, resource: LLMDeployment) -> None:
        if self._record:
            return
        ref, live = self._workload(resource)
        body = live.body if live else None
        if body is None and not self._has_looked_for_record:
            # The cache may not yet show a workload that was restored a moment ago, and a new plan could restart it.
            body = await self._context.client.get(ref)
        self._has_looked_for_record = True
        if body and ownership(body, resource.metadata) is not Ownership.FOREIGN:
            self._record = PlanRecord.from_annotation(
                body["metadata"].get("annotations", {}).get(names.PLAN_ANNOTATION)
            )

    def _wanted(self, resource: LLMDeployment) -> _Rendering | Finding | None:
        applied = self._applied
        try:
            if applied and applied.resource is resource:
                return self._with_experience(applied)
            if self._record and plans.still_stands(self._record, resource):
                return self._with_experience(_Rendering(resource, self._record))
            made = self._planner.new_plan(resource)
            return _Rendering(resource, plans.succeed(self._record, made)) if isinstance(made, PlanRecord) else made
        except SpecError as error:
            return Finding.of(error)

    def _with_experience(self, rendering: _Rendering) -> _Rendering:
        """Records what this revision's pods have shown: that it serves, or that it dies for memory."""
        resource, record, revision = rendering.resource, rendering.record, rendering.revision
        replicas = self._replicas(resource, revision)
        if replicas.current_serving and record.served_revision != revision:
            record = record.model_copy(update={"served_revision": revision})
        failure = next((pod.memory_failure for pod in replicas.current if pod.memory_failure), None)
        if failure and revision:
            record = plans.after_memory_failure(record, resource.spec, revision, failure)
        return rendering if record is rendering.record else _Rendering(resource, record)

    def _better_plan(self, resource: LLMDeployment) -> str | None:
        assert self._record is not None
        return plans.describe_better(self._record, self._planner.todays_plan(resource))

    async def _announce(self, record: PlanRecord) -> None:
        old = self._record
        if old is None or (old.inputs_hash, old.replan) != (record.inputs_hash, record.replan):
            await self._events.happened(Reason.PLANNED, record.summary)
        if record.corrections and (old is None or old.corrections != record.corrections):
            await self._events.happened(Reason.PLAN_CORRECTED, record.corrections[-1])
