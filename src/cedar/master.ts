// What the manager answers for the pool's supervisors, which have no port of their own. The address in a master's ad
// names its machine. Each command is relayed there as the caller's, so that machine's own `ALLOW_*` decide too.
import { UserError } from "../base/errors.ts";
import { MASTER_SOCKET_PREFIX, masterSocketOf } from "../protocol/addresses.ts";
import type { PoolRequest } from "../protocol/requests.ts";
import type { ConfigQuery, DaemonRequest, Pace, RelayAnswer } from "../protocol/supervisor-messages.ts";
import { adsOf } from "./negotiator.ts";
import type { CommandContext, Handler, Service } from "./service.ts";

type Context = CommandContext<PoolRequest>;

const DAEMON = "MASTER";
const ALL_NAMES = "?names";
const NOT_DEFINED = "Not defined";

const COMMANDS: Service<PoolRequest> = {
  DC_RECONFIG: ordering({ kind: "reconfig" }),
  DC_RECONFIG_FULL: ordering({ kind: "reconfig" }),
  RESTART: ordering({ kind: "restart", peaceful: false }),
  RESTART_PEACEFUL: ordering({ kind: "restart", peaceful: true }),
  DAEMONS_ON: ordering({ kind: "on" }),
  DAEMONS_OFF: ordering({ kind: "off", pace: "graceful" }),
  DAEMONS_OFF_FAST: ordering({ kind: "off", pace: "fast" }),
  DAEMONS_OFF_PEACEFUL: ordering({ kind: "off", pace: "peaceful" }),
  DC_OFF_GRACEFUL: ordering({ kind: "off", daemon: DAEMON, pace: "graceful" }),
  DC_OFF_FAST: ordering({ kind: "off", daemon: DAEMON, pace: "fast" }),
  DC_OFF_PEACEFUL: ordering({ kind: "off", daemon: DAEMON, pace: "peaceful" }),
  DAEMON_ON: orderingOne((daemon) => ({ kind: "on", daemon })),
  DAEMON_OFF: stoppingOne("graceful"),
  DAEMON_OFF_FAST: stoppingOne("fast"),
  DAEMON_OFF_PEACEFUL: stoppingOne("peaceful"),
  CONFIG_VAL: { level: "READ", serve: sendKnob },
  DC_CONFIG_VAL: { level: "READ", serve: sendKnob },
  // The machine's SETTABLE_ATTRS_* say which level a knob takes. This one makes the client say who it is.
  DC_CONFIG_RUNTIME: { level: "WRITE", serve: setKnob },
};

/** Other daemons' ads have the manager's address too, and a command for one of those must not reach a master. */
export const MASTER: Service<PoolRequest> = Object.fromEntries(
  Object.entries(COMMANDS).map(([name, handler]) => [name, { ...handler, socketPrefix: MASTER_SOCKET_PREFIX }]),
);

/** Clients do not wait for an answer, so only the log tells of a failure. */
function ordering(request: DaemonRequest): Handler<PoolRequest> {
  return { level: "ADMINISTRATOR", serve: (context) => order(context, request) };
}

function orderingOne(requestFor: (daemon: string) => DaemonRequest): Handler<PoolRequest> {
  return {
    level: "ADMINISTRATOR",
    serve: async (context) => order(context, requestFor((await context.opening()).string())),
  };
}

function stoppingOne(pace: Pace): Handler<PoolRequest> {
  return orderingOne((daemon) => ({ kind: "off", daemon, pace }));
}

async function order(context: Context, request: DaemonRequest): Promise<void> {
  const { host, failures = [] } = await relay(context, request);
  if (failures.length > 0) context.log.warn({ host, request, failures }, "an HTCondor client's command failed");
}

async function sendKnob(context: Context): Promise<void> {
  const name = (await context.opening()).string();
  const asked: Pick<ConfigQuery, "form" | "operands"> =
    name === ALL_NAMES ? { form: "dump", operands: [] } : { form: "values", operands: [name] };
  const query: ConfigQuery = { ...asked, view: "expanded", verbose: false, trace: false };
  const { output = "", failures = [] } = await relay(context, { kind: "readConfig", daemon: DAEMON, query });
  if (name === ALL_NAMES) await context.channel.send(...(output.match(/^[\w.]+(?= @?=)/gm) ?? [""]));
  else await context.channel.send(failures.length > 0 ? NOT_DEFINED : output.replace(/\n$/, ""));
}

async function setKnob(context: Context): Promise<void> {
  const message = await context.opening();
  const [knob, assignment] = [message.string(), message.string()];
  const value = assignment.slice(assignment.indexOf("=") + 1).trim() || undefined;
  try {
    await relay(context, { kind: "setConfig", daemon: DAEMON, edit: { lasting: "runtime", knob, value } });
  } catch (error) {
    await context.channel.send(-1);
    throw error;
  }
  await context.channel.send(0);
}

async function relay(context: Context, request: DaemonRequest): Promise<RelayAnswer> {
  const masters = await adsOf(context, { type: "DaemonMaster", projection: ["Machine"] });
  const hosts = masters.map((ad) => ad.string("Machine") ?? "");
  const [host, namesake] = hosts.filter((name) => masterSocketOf(name) === context.socketName);
  if (host !== undefined && namesake === undefined) return context.handler.call({ kind: "relay", host, request });
  throw new UserError({
    code: "no-such-machine",
    problem: "the address is not that of one running master",
    cure: "locate it again",
  });
}
