"""Spools a job with HTCondor's bindings, and prints what comes back."""
import json
import os
import time

import htcondor2 as htcondor

os.mkdir("python")
os.chdir("python")
with open("input", "w") as file:
    file.write("spooled")
schedd = htcondor.Schedd()
description = {"executable": "/bin/cp", "arguments": "input made", "transfer_input_files": "input"}
result = schedd.submit(htcondor.Submit(description), spool=True)
schedd.spool(result)
os.remove("input")
mine = f"ClusterId == {result.cluster()}"
while schedd.query(mine, ["JobStatus"])[0]["JobStatus"] != 4:
    time.sleep(0.05)
schedd.retrieve(mine)
schedd.act(htcondor.JobAction.Remove, mine)
print(json.dumps({name: open(name).read() for name in os.listdir()}))
