"""Changes the records of users and projects, and prints what came of it as JSON."""
import json

import htcondor2 as htcondor
from classad2 import ClassAd, ExprTree

schedd, seen = htcondor.Schedd(), {}
held = htcondor.Submit({"executable": "/bin/true", "hold": "true", "MY.ProjectName": '"moss"'})


def ann():
    return [dict(ad) for ad in schedd.queryUserAds('Owner == "ann"', ["Enabled", "Room", "DisableReason"])]


def projects():
    return {ad["Name"]: [ad["NumHeld"], ad.get("Lab")] for ad in schedd.queryProjectAds()}


seen["added"] = schedd.addUserRec([ClassAd({"User": "ann", "Room": 7})])["NumAds"]
schedd.disableUserRec(ExprTree("Room == 7"), "away")
seen["disabled"] = ann()
schedd.enableUserRec("ann")
seen["ignored"] = schedd.updateUserRec([ClassAd({"User": "ann", "Room": 8, "NumJobs": 3})])["Warning"].split()[-1]
seen["refused"] = [
    schedd.updateUserRec([ClassAd({"User": "ann", "Room": 9}), ClassAd(other)])["Result"] != 0
    for other in ({"User": "nobody-at-all", "Room": 9}, {"User": "ann", "MaxJobsRunning": 1})
]
seen["edited"] = ann()
schedd.removeUserRec("ann")
seen["removed"] = ann()

cluster = schedd.submit(held, count=2).cluster()
schedd.addProjectRec("fern")
schedd.updateProjectRec([ClassAd({"Name": "moss", "Lab": "B"})])
seen["projects"] = projects()
seen["inUse"] = schedd.removeProjectRec("moss")["ErrorString"].splitlines()[0]
schedd.removeProjectRec("fern")
seen["left"] = list(projects())
schedd.act(htcondor.JobAction.Remove, cluster)
print(json.dumps(seen))
