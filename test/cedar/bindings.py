"""Makes each call of the bindings that docs/compatibility.md lists, and prints what came of it as JSON."""
import json
import time

import htcondor2 as htcondor
from classad2 import ClassAd

seen = {}
collector, schedd, act = htcondor.Collector(), htcondor.Schedd(), htcondor.JobAction

collector.advertise([ClassAd({"MyType": "Sensor", "Name": "probe"})])
seen["slots"] = [ad["Cpus"] for ad in collector.query(htcondor.AdType.Startd, "PartitionableSlot", ["Cpus"])]
(located,) = collector.locateAll(htcondor.DaemonType.Schedd)
named = htcondor.Schedd(collector.locate(htcondor.DaemonType.Schedd, located["Name"]))

sleeping = htcondor.Submit({"executable": "/bin/sleep", "arguments": "90", "log": "sleep.log"})
sleeper = f"ClusterId == {named.submit(sleeping).cluster()}"
events = htcondor.JobEventLog("sleep.log").events(stop_after=40)


def after(action, event):
    if action:
        assert schedd.act(action, sleeper)["TotalSuccess"] == 1
    return next(found.type.name for found in events if found.type.name == event)


seen["events"] = [
    after(None, "EXECUTE"),
    after(act.Suspend, "JOB_SUSPENDED"),
    after(act.Continue, "JOB_UNSUSPENDED"),
    after(act.Vacate, "JOB_EVICTED"),
    after(None, "EXECUTE"),
    after(act.VacateFast, "JOB_EVICTED"),
    after(act.Hold, "JOB_HELD"),
    after(act.Release, "JOB_RELEASED"),
]
seen["edited"] = schedd.edit(sleeper, "LeaveJobInQueue", "true")
after(act.Remove, "JOB_ABORTED")
seen["left"] = [ad["JobStatus"] for ad in schedd.query(sleeper, ["JobStatus"])]
schedd.edit(sleeper, "LeaveJobInQueue", "false")

echoing = {"executable": "/bin/echo", "arguments": "$(word) $(Process)", "output": "$(word).out", "max_idle": "1"}
words = [{"word": word} for word in ("one", "two", "three")]
late = f"ClusterId == {schedd.submit(htcondor.Submit(echoing), itemdata=iter(words)).cluster()}"
while len(schedd.history(late, ["ProcId"])) < 3 or not collector.query(htcondor.AdType.Any, 'MyType == "Sensor"'):
    time.sleep(0.05)
seen["outputs"] = [open(f"{item['word']}.out").read() for item in words]
newest, second = schedd.history(late, ["ClusterId", "ProcId"], match=2)
seen["since"] = len(schedd.history("true", ["ProcId"], since=f"{second['ClusterId']}.{second['ProcId']}"))
seen["runs"] = sorted(ad["RunInstanceID"] for ad in schedd.jobEpochHistory(sleeper))[:2]

negotiator = htcondor.Negotiator()
user = schedd.history(late, ["User"])[0]["User"]
negotiator.setFactor(user, 12.5)
negotiator.setCeiling(user, 7)
negotiator.resetUsage(user)
while not any((ad["PriorityFactor"], ad["Ceiling"], ad["AccumulatedUsage"]) == (12.5, 7, 0) for ad in negotiator.getPriorities()):
    time.sleep(0.05)
seen["resources"] = negotiator.getResourceUsage(user)
negotiator.deleteUser(user)
schedd.reschedule()
print(json.dumps(seen))
