"""Spools a job with a proxy, replaces that in both of the bindings' ways, and prints the hours that it has left."""
import json
import warnings

import htcondor2 as htcondor

warnings.simplefilter("ignore")
schedd = htcondor.Schedd()
description = htcondor.Submit({"executable": "/bin/true", "x509userproxy": "first.pem", "requirements": "false"})
spooled, plain = schedd.submit(description, spool=True), schedd.submit(description)
schedd.spool(spooled)


def refresh(result, file):
    try:
        schedd.refreshGSIProxy(result.cluster(), 0, file)
    except htcondor.HTCondorException:
        return "refused"
    (job,) = schedd.query(f"ClusterId == {result.cluster()}")
    return round((job["x509UserProxyExpiration"] - job["QDate"]) / 3600)


seen = {"delegated": refresh(spooled, "second.pem"), "unspooled": refresh(plain, "second.pem")}
htcondor.param["DELEGATE_JOB_GSI_CREDENTIALS"] = "false"
seen["copied"] = refresh(spooled, "first.pem")
seen["junk"] = refresh(spooled, "/etc/passwd")
schedd.act(htcondor.JobAction.Remove, [str(spooled.cluster()), str(plain.cluster())])
print(json.dumps(seen))
