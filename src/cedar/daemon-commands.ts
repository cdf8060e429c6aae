// The commands that switch daemons on and off, and read and set their knobs. Each goes to the supervisor of the daemon that
// was called, as the caller's, so that machine's own `ALLOW_*` decide too.
import type { Request } from "../protocol/requests.ts";
import type { ConfigQuery, DaemonAnswer, DaemonRequest, KnobEdit, Pace } from "../protocol/supervisor-messages.ts";
import type { CommandContext, Handler, Service } from "./service.ts";

/** Takes the name of the daemon that was called, as in `DAEMON_LIST`. */
type RequestFor = (daemon: string) => DaemonRequest;

export type AskSupervisor<R extends Request> = (
  context: CommandContext<R>,
  requestFor: RequestFor,
) => Promise<DaemonAnswer>;

const ALL_NAMES = "?names";
const NOT_DEFINED = "Not defined";

/** What every daemon answers about itself. */
export function daemonCommands<R extends Request>(ask: AskSupervisor<R>): Service<R> {
  const reconfiguring = ordering(ask, (daemon) => ({ kind: "reconfig", daemon }));
  const stopping = (pace: Pace): Handler<R> => ordering(ask, (daemon) => ({ kind: "off", daemon, pace }));
  const reading: Handler<R> = { level: "READ", serve: (context) => sendKnob(ask, context) };
  // The machine's SETTABLE_ATTRS_* say which level a knob takes. This one makes the client say who it is.
  const setting = (lasting: KnobEdit["lasting"]): Handler<R> => ({
    level: "WRITE",
    serve: (context) => setKnob(ask, context, lasting),
  });
  return {
    DC_RECONFIG: reconfiguring,
    DC_RECONFIG_FULL: reconfiguring,
    DC_OFF_GRACEFUL: stopping("graceful"),
    DC_OFF_FORCE: stopping("graceful"),
    DC_OFF_FAST: stopping("fast"),
    DC_OFF_PEACEFUL: stopping("peaceful"),
    CONFIG_VAL: reading,
    DC_CONFIG_VAL: reading,
    DC_CONFIG_RUNTIME: setting("runtime"),
    DC_CONFIG_PERSIST: setting("persistent"),
  };
}

/** What a master answers about the daemons that it runs. */
export function masterCommands<R extends Request>(ask: AskSupervisor<R>): Service<R> {
  const forAll = (request: DaemonRequest): Handler<R> => ordering(ask, () => request);
  const forOne = (requestFor: RequestFor): Handler<R> => ({
    level: "ADMINISTRATOR",
    async serve(context) {
      const named = (await context.opening()).string();
      await forAll(requestFor(named)).serve(context);
    },
  });
  const stoppingOne = (pace: Pace): Handler<R> => forOne((daemon) => ({ kind: "off", daemon, pace }));
  return {
    RESTART: forAll({ kind: "restart", peaceful: false }),
    RESTART_PEACEFUL: forAll({ kind: "restart", peaceful: true }),
    DAEMONS_ON: forAll({ kind: "on" }),
    DAEMONS_OFF: forAll({ kind: "off", pace: "graceful" }),
    DAEMONS_OFF_FAST: forAll({ kind: "off", pace: "fast" }),
    DAEMONS_OFF_PEACEFUL: forAll({ kind: "off", pace: "peaceful" }),
    DAEMON_ON: forOne((daemon) => ({ kind: "on", daemon })),
    DAEMON_OFF: stoppingOne("graceful"),
    DAEMON_OFF_FAST: stoppingOne("fast"),
    DAEMON_OFF_PEACEFUL: stoppingOne("peaceful"),
  };
}

/** Clients do not wait for an answer, so only the log tells of a failure. */
function ordering<R extends Request>(ask: AskSupervisor<R>, requestFor: RequestFor): Handler<R> {
  return {
    level: "ADMINISTRATOR",
    async serve(context) {
      const { failures = [], ...answer } = await ask(context, requestFor);
      if (failures.length > 0) context.log.warn({ ...answer, failures }, "an HTCondor client's command failed");
    },
  };
}

async function sendKnob<R extends Request>(ask: AskSupervisor<R>, context: CommandContext<R>): Promise<void> {
  const name = (await context.opening()).string();
  const asked: Pick<ConfigQuery, "form" | "operands"> =
    name === ALL_NAMES ? { form: "dump", operands: [] } : { form: "values", operands: [name] };
  const query: ConfigQuery = { ...asked, view: "expanded", verbose: false, trace: false };
  let ownPrefix = "";
  const { output = "", failures = [] } = await ask(context, (daemon) => {
    ownPrefix = `${daemon}.`.toUpperCase();
    return { kind: "readConfig", daemon, query };
  });
  if (name !== ALL_NAMES) return context.channel.send(failures.length > 0 ? NOT_DEFINED : output.replace(/\n$/, ""));
  // A dump shows the daemon's own `STARTD.X` in place of `X`, and the bindings ask only for names that they have been told.
  const names = (output.match(/^[\w.]+(?= @?=)/gm) ?? [""]).flatMap((each) =>
    each.toUpperCase().startsWith(ownPrefix) ? [each, each.slice(ownPrefix.length)] : each,
  );
  await context.channel.send(...new Set(names));
}

async function setKnob<R extends Request>(
  ask: AskSupervisor<R>,
  context: CommandContext<R>,
  lasting: KnobEdit["lasting"],
): Promise<void> {
  const message = await context.opening();
  const [knob, assignment] = [message.string(), message.string()];
  const value = assignment.slice(assignment.indexOf("=") + 1).trim() || undefined;
  try {
    await ask(context, (daemon) => ({ kind: "setConfig", daemon, edit: { lasting, knob, value } }));
  } catch (error) {
    await context.channel.send(-1);
    throw error;
  }
  await context.channel.send(0);
}
