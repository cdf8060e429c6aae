import { describe, expect, test } from "vitest";
import { printExpr } from "../../../src/languages/classad/index.ts";
import { configFromText, unenforceableRestrictions } from "../../../src/languages/config/index.ts";
import { logRulesOf } from "../../../src/languages/config/log-rules.ts";

test("macros expand late, but a knob's mention of itself at once", () => {
  const config = configFromText("A = $(B)\nB = 1\nb = $(B) 2\nSTART = $(START) && Healthy\nLOCAL_DIR = /pool");
  expect(["A", "START", "SCHEDD_LOG"].map((name) => config.get(name))).toEqual([
    "1 2",
    "True && Healthy",
    "/pool/log/SchedLog",
  ]);
});

test("the most specific prefix wins, and conditions are decided anew for each subsystem", () => {
  const config = configFromText(`
    A = plain
    STARTD.A = $(A) startd
    second.A = local
    B = <$(A)>
    if $(IsSchedd)
      B = schedd
    endif`);
  expect(config.get("B")).toBe("<plain>");
  expect(config.forSubsystem("STARTD").get("B")).toBe("<plain startd>");
  expect(config.forSubsystem("STARTD", "Second").get("B")).toBe("<local>");
  expect(config.forSubsystem("SCHEDD").get("B")).toBe("schedd");
});

test("names lose the prefix that applies, and only what the site gives a value is set", () => {
  const config = configFromText("STARTD.MACHINE_RESOURCE_Bolts = 2\nSCHEDD.X = 1\nRANK =", { subsystem: "STARTD" });
  expect(config.names()).toEqual(["MACHINE_RESOURCE_Bolts", "SCHEDD.X", "RANK"]);
  expect(["machine_resource_bolts", "RANK", "START"].map((name) => config.isSet(name))).toEqual([true, false, false]);
});

test("typed values may be expressions, and an emptied one falls back", () => {
  const config = configFromText("N = 7 * $(MINUTE) / 8.0\nB = $(N) > 1\nL = a,b  c\nE = Cpus>1\nCLASSAD_LIFETIME =");
  expect([config.integer("N"), config.number("N"), config.boolean("B")]).toEqual([52, 52.5, true]);
  expect(config.list("L")).toEqual(["a", "b", "c"]);
  expect(printExpr(config.expr("E")!)).toBe("Cpus > 1");
  expect([config.integer("CLASSAD_LIFETIME"), config.integer("Absent", 5)]).toEqual([900, 5]);
});

test("a bad value is refused with its knob and line", () => {
  const config = configFromText("MEMORY = 4GB\nNO_DNS = maybe\nSTART = (true\nDISK = 5 # KiB");
  expect(() => config.integer("MEMORY")).toThrow('condor_config:1: MEMORY must be a number, not "4GB"');
  expect(() => config.boolean("NO_DNS")).toThrow("condor_config:2: NO_DNS must be true or false");
  expect(() => config.expr("START")).toThrow("condor_config:3: START is not a valid expression");
  expect(() => config.integer("DISK")).toThrow("move the comment");
});

test("text pasted from a web page reads like typed text", () => {
  expect(configFromText("START\u00a0=\u00a0Owner\u00a0==\u00a0“ana”").get("START")).toBe('Owner == "ana"');
});

test.each([
  ["NETWORK_HOSTNAME = a.b.c", "a.b.c a"],
  ["NETWORK_HOSTNAME = a\nDEFAULT_DOMAIN_NAME = .site", "a.site a"],
  ["NO_DNS = true\nDEFAULT_DOMAIN_NAME = site", "127-0-0-1.site 127-0-0-1"],
  ["NETWORK_HOSTNAME = $(HOSTNAME)-2.site", "node-2.site node-2"],
])("the host's name follows %j", (text, names) => {
  expect(configFromText(`${text}\nNames = $(UID_DOMAIN) $(HOSTNAME)`).get("Names")).toBe(names);
});

describe("templates", () => {
  test("several may share a line, and their values are put down to it", () => {
    const config = configFromText("\nuse role : CentralManager, submit\nAUTO_USE_ROLE_Execute = true");
    expect(config.list("DAEMON_LIST")).toEqual(["MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"]);
    expect(configFromText("\nuse SECURITY : Strong").originOf("SEC_DEFAULT_INTEGRITY")?.line).toBe(2);
  });

  test("arguments keep their commas and expand late", () => {
    const config = configFromText("use FEATURE : StaticSlots(2, $(N), cpus=1, memory=10%)\nN = min({3, 4})");
    expect([config.integer("NUM_SLOTS_TYPE_2"), config.get("SLOT_TYPE_2")]).toEqual([3, "cpus=1, memory=10%"]);
  });

  test("hold policies add to each other", () => {
    const config = configFromText("A = x\nB = y\nuse POLICY : Want_Hold_If(A, 1, one) Want_Hold_If(B, 2, two)");
    expect(config.get("PREEMPT")).toBe("y || x || False");
    expect(config.get("WANT_HOLD_REASON")).toBe('ifThenElse(y, "two", ifThenElse(x, "one", UNDEFINED))');
  });

  test.each([
    ["use ROLE : Exekute", "did you mean Execute?"],
    ["use ROLES : Execute", "did you mean ROLE?"],
    ["use POLICY : Preempt_If", "needs more arguments"],
    ["use FEATURE : GPUs(-a", "do not pair up"],
  ])("%s is refused", (text, message) => {
    expect(() => configFromText(text)).toThrow(message);
  });
});

describe("restrictions that cannot be enforced", () => {
  const stopped = (text: string) =>
    ["MASTER", "COLLECTOR", "SCHEDD", "STARTD"].filter(
      (name) => unenforceableRestrictions(configFromText(text), name).length > 0,
    );

  test.each([
    ["PROTECTED_URL_TRANSFER_MAPFILE = /etc/urls", ["SCHEDD"]],
    ["STARTER.STARTD_ENFORCE_DISK_LIMITS = true", ["STARTD"]],
    ["STARTER.JAIL = /opt/confine\nSTARTER.USER_JOB_WRAPPER = $(JAIL)", ["STARTD"]],
    ["SHADOW.SYSTEM_PERIODIC_HOLD = NumJobStarts > 3", ["SCHEDD"]],
    ["NEGOTIATOR.DENY_ADMINISTRATOR = ann@*", ["COLLECTOR"]],
    ["SCHEDD_USERID = ann", ["MASTER"]],
    ["SLOT_TYPE_2_BACKFILL = true", ["STARTD"]],
    ["DENY_DEFAULT = 10.0.0.0/8", ["MASTER", "COLLECTOR", "SCHEDD", "STARTD"]],
    ["DENY_CLIENT = anonymous@* *.example.org", ["MASTER", "COLLECTOR", "SCHEDD", "STARTD"]],
  ])("%s stops %j", (text, daemons) => {
    expect(stopped(text)).toEqual(daemons);
  });

  test("the starter's and the shadow's limits are read by the roles that do their work", () => {
    const text = `
      MOUNT_UNDER_SCRATCH = /tmp
      STARTER.MOUNT_UNDER_SCRATCH = $(MOUNT_UNDER_SCRATCH),/scratch
      STARTER.USER_JOB_WRAPPER = /opt/confine
      STARTD.USER_JOB_WRAPPER = /opt/other
      EXECUTE = /execute
      STARTER.EXECUTE = /elsewhere
      SHADOW.MAX_TRANSFER_OUTPUT_MB = 10`;
    const agent = configFromText(text).forSubsystem("STARTD");
    expect(["MOUNT_UNDER_SCRATCH", "USER_JOB_WRAPPER", "EXECUTE"].map((name) => agent.get(name))).toEqual([
      "/tmp,/scratch",
      "/opt/confine",
      "/execute",
    ]);
    expect(agent.forSubsystem("SCHEDD").get("MAX_TRANSFER_OUTPUT_MB")).toBe("10");
    expect(stopped(text)).toEqual([]);
  });

  test("values that restrict nothing stop nothing", () => {
    const text = `
      ENCRYPT_EXECUTE_DIRECTORY =
      DENY_CLIENT = anonymous@* unauthenticated@* ssl@unmapped
      DENY_OWNER = anonymous@*
      SEC_DEFAULT_AUTHENTICATION_METHODS = SSL
      ALLOW_CLIENT = *
      START_MASTER = True
      SEC_TOKEN_MAX_AGE = 3600
      QUEUE_SUPER_USER_MAY_IMPERSONATE = .*
      EXTENDED_SUBMIT_COMMANDS = LongJob = true
      ENABLE_SSH_TO_JOB = false
      DENY_READ_STARTD = *
      use SECURITY : Host_Based
      STARTD_ENFORCE_DISK_LIMITS = false
      START_VANILLA_UNIVERSE = True
      MAX_TRANSFER_INPUT_MB = -1
      use SECURITY : get_htcondor_idtokens`;
    expect(stopped(text)).toEqual([]);
  });
});

test.each([
  ["", "bytes", 10 * 2 ** 20],
  ["4096", "bytes", 4096],
  ["2 kb", "bytes", 2048],
  ["1M", "bytes", 2 ** 20],
  ["1 MiB", "bytes", 2 ** 20],
  ["1m", "seconds", 60],
  ["2 MIN", "seconds", 120],
  ["1 Day", "seconds", 86_400],
  ["1 Wk", "seconds", 604_800],
])("a log's limit of '%s' is in %s", (text, unit, amount) => {
  expect(logRulesOf(configFromText(`MAX_STARTD_LOG = ${text}`), "STARTD")).toEqual({
    limit: { unit, amount },
    kept: 1,
  });
});
