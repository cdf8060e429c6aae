"""Stores a token through the bindings' Credd, runs a job with it, and prints what came of that as JSON."""
import json

import htcondor2 as htcondor

OAUTH = htcondor.CredType.OAuth
credd = htcondor.Credd()
job = htcondor.Submit(
    """
    shell = /bin/cat $_CONDOR_CREDS/box_read.use
    use_oauth_services = box
    box_oauth_permissions_read =
    output = credd.out
    log = credd.log
    """
)
try:
    refusal = job.issue_credentials()
except htcondor.HTCondorException as error:
    refusal = str(error)

credd.add_user_service_cred(OAUTH, b"secret", "box", "read")
stored = credd.query_user_service_cred(OAUTH, "box", "read").split(" ")[0]
fetched = credd.get_oauth2_credential("box", "read")
job.issue_credentials()
htcondor.Schedd().submit(job)
for event in htcondor.JobEventLog("credd.log").events(45):
    if event.type == htcondor.JobEventType.JOB_TERMINATED:
        break
credd.delete_user_service_cred(OAUTH, "box", "read")
left = credd.query_user_service_cred(OAUTH, "box", "read")
print(json.dumps({"refusal": refusal, "stored": stored, "fetched": fetched, "output": open("credd.out").read(), "left": left}))
