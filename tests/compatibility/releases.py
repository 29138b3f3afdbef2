"""What each release stored, as `python -m hack.freeze` recorded it."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent
CASES = {f"{path.parent.name}/{path.stem}": json.loads(path.read_text()) for path in sorted(FOLDER.glob("*/*.json"))}


def pod_templates(workload):
    group = workload["spec"].get("leaderWorkerTemplate")
    return [group["leaderTemplate"], group["workerTemplate"]] if group else [workload["spec"]["template"]]
