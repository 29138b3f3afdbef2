"""The closed list of condition types, and of reasons in conditions, decisions and events."""

from enum import StrEnum


class ConditionType(StrEnum):
    READY = "Ready"
    SIZED = "Sized"
    METRICS_AVAILABLE = "MetricsAvailable"
    SCALING_LIMITED = "ScalingLimited"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"


class Reason(StrEnum):
    # What set the count.
    MIN_REPLICAS = "MinReplicas"
    MAX_REPLICAS = "MaxReplicas"
    TIMETABLE = "Timetable"
    FORECAST = "Forecast"
    DEMAND = "Demand"
    PRESSURE = "Pressure"
    OVERRIDE = "Override"
    HOLDING = "Holding"
    METRICS_MISSING = "MetricsMissing"

    # What more replicas would not cure.
    UNEVEN_LOAD = "UnevenLoad"
    SLO_UNREACHABLE = "SloUnreachable"

    # Mistakes in the manifest.
    INVALID_SPEC = "InvalidSpec"
    INVALID_TIMETABLE = "InvalidTimetable"
    INVALID_OVERRIDE = "InvalidOverride"

    # Sizing.
    PLANNED = "Planned"
    UNKNOWN_GPU = "UnknownGpu"
    UNKNOWN_MODEL = "UnknownModel"
    UNSUPPORTED_MODEL = "UnsupportedModel"
    INVALID_LAYOUT = "InvalidLayout"
    DOES_NOT_FIT = "DoesNotFit"
    HUB_UNAVAILABLE = "HubUnavailable"

    # Metrics.
    SCRAPED = "Scraped"
    NOT_CONFIGURED = "NotConfigured"
    PROMETHEUS_UNAVAILABLE = "PrometheusUnavailable"
    NOT_SCRAPED = "NotScraped"
