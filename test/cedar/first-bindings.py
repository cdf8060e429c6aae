"""Makes the calls of the first-generation bindings that Toil relies on, and prints what came of them as JSON."""
import json
import time
import warnings

import htcondor

warnings.simplefilter("ignore")
schedd = htcondor.Schedd(htcondor.Collector(htcondor.param["COLLECTOR_HOST"]).locate(htcondor.DaemonTypes.Schedd))
commands = {"executable": "/bin/sh", "arguments": "\"-c 'exit 3'\"", "leave_in_queue": "(JobStatus == 4)", "+Killed": "false"}
with schedd.transaction() as transaction:
    mine = f"ClusterId == {htcondor.Submit(commands).queue(transaction)}"


def values(name):
    return [ad.get(name) for ad in schedd.xquery(mine, ["JobStatus", name])]


while values("JobStatus") != [4]:
    time.sleep(0.05)
schedd.edit(mine, "Killed", "true")
seen = {"exit": values("ExitCode"), "edited": values("Killed")}
seen["removed"] = schedd.act(htcondor.JobAction.Remove, mine)["TotalSuccess"]
while values("JobStatus"):
    time.sleep(0.05)
print(json.dumps(seen))
