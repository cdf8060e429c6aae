// The ads that `condor_who` gets from the agent itself, so that it needs no manager.
import { publicAd } from "../core/queue/secrets.ts";
import { machineAttributesOf } from "../core/slots/whole-machine.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { Authorization } from "../protocol/authorization.ts";
import type { AgentRequest } from "../protocol/role-messages.ts";
import type { Agent } from "./agent.ts";

/**
 * The agent's own ad, the slots' ads and the jobs' ads. An access point may hide its jobs from those who can read this
 * machine, so a job's ad goes only to its owner and to the machine's administrators, and without its secrets.
 */
export function inspect(
  agent: Agent,
  config: Config,
  { caller, jobAttributes }: Extract<AgentRequest, { kind: "inspect" }>,
): AdRecord[] {
  const lists = new Authorization(config, "STARTD");
  const isAdministrator = !caller || lists.allows(caller, "ADMINISTRATOR");
  const isKnown = caller && !caller.isAnonymous && caller.token?.machine === undefined;
  const user = isKnown ? lists.rightsOf(caller).identity : undefined;
  const occupants = new Map(agent.occupants().map((occupant) => [occupant.slotName, occupant]));
  const slots = agent.slotAds();
  const ads = slots.flatMap((slot) => {
    const RemoteHost = slot.string("Name") ?? "";
    const { job, processes } = occupants.get(RemoteHost) ?? {};
    const own = { ...slot.toRecord(), ...processes };
    if (!job || !(isAdministrator || (user !== undefined && job.string("User") === user))) return [own];
    return [own, { ...publicAd(job).toRecord(jobAttributes), ...processes, MyType: "Job", RemoteHost }];
  });
  const [first = new ClassAd()] = slots;
  const machine = machineAttributesOf(first);
  return [{ ...machine, MyType: "StartDaemon", Name: first.string("Name")?.replace(/^[^@]*@/, "") ?? "" }, ...ads];
}
