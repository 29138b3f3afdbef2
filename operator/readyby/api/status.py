"""What the operator reports."""

from typing import Annotated, Literal

from pydantic import Field

from readyby.api.base import ApiModel, FreeForm, keyed_by
from readyby.api.plan import Plan

_Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Condition(ApiModel):
    type: str = Field(description="The aspect that this condition is about.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: str = Field(description="Why, as one CamelCase word.")
    message: str = Field(description="Why, with the numbers and the cure.")
    last_transition_time: _Time = Field(description="When the status last changed.")
    observed_generation: int | None = Field(None, description="The generation that it was judged on.")


class DecisionStatus(ApiModel):
    reason: str = Field(description="The claim that set the count.")
    message: str = Field(description="Its numbers.")


class NextChange(ApiModel):
    at: _Time = Field(description="When the count is written.")
    replicas: int = Field(description="The count that limits and timetable ask for from then.")


class Status(ApiModel):
    observed_generation: int = Field(-1, description="The generation that this status describes.")
    conditions: tuple[Condition, ...] | None = Field(
        None,
        json_schema_extra=keyed_by("type"),
        description="Ready, Sized, MetricsAvailable and ScalingLimited; Reconciling and Stalled as kstatus reads them.",
    )
    endpoint: str | None = Field(None, description="The OpenAI-compatible base URL inside the cluster.")
    plan: Plan | None = Field(None, description="The layout and memory of one replica.")
    desired_replicas: int | None = Field(None, description="The count decided on; in Advisory mode, recommended.")
    ready_replicas: int | None = Field(None, description="Replicas that serve.")
    decision: DecisionStatus | None = Field(None, description="Why the count is what it is.")
    next_change: NextChange | None = Field(None, description="The timetable's next change.")
    learned: FreeForm | None = Field(None, description="The scaler's memory: warm-up, capacity and forecast.")
