import { spawnSync } from "node:child_process";
import { chmodSync, chownSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { APPTAINER, buildImages, hasApptainer } from "../agent/containers/apptainer.ts";
import { certify, proxyOf, startIssuer } from "../support/credentials.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";
import { startSite } from "../support/site.ts";

const ANA = { uid: 1, gid: 1 };
const BO = { uid: 65534, gid: 65534 };

describe.skipIf(lacks("other accounts"))("jobs' credentials, from an access point to another machine", () => {
  let site, pool, worker, issuer, authority, user, trusted;
  /** Puts a file of Ana's in place, in one step. */
  const save = (name, text) => {
    pool.write(`${name}~`, text);
    chownSync(pool.path(`${name}~`), ANA.uid, ANA.gid);
    chmodSync(pool.path(`${name}~`), 0o700);
    renameSync(pool.path(`${name}~`), pool.path(name));
  };
  const folder = (name) => {
    mkdirSync(pool.path(name));
    chownSync(pool.path(name), ANA.uid, ANA.gid);
    return `initialdir = ${name}\nshould_transfer_files = YES\noutput = out\nerror = err\nlog = ../${name}.log`;
  };
  /** The log is watched first, since a command for each look would slow the pool. */
  const finished = async (name, job, ...attributes) => {
    await until(() => pool.events(`${name}.log`).includes("005"), `the end of ${name}`);
    return pool.finished(job, ...attributes);
  };
  const store = (words, input, who = ANA) => pool.run(["store_cred", ...words.split(" ")], { ...who, input });
  const refusal = async (commands, who = ANA) =>
    (await pool.run(["submit"], { ...who, input: `executable = /bin/true\n${commands}\nqueue` })).stderr;
  const filesWith = (text) =>
    spawnSync("grep", ["-rlF", "--", text, `${pool.home}/state`, `${worker.home}/state`], {
      encoding: "utf8",
    }).stdout.match(/[^/\n]+$/gm) ?? [];

  beforeAll(async () => {
    issuer = await startIssuer();
    authority = await certify("CN=CA", undefined, { isAuthority: true });
    user = await certify("DC=org, CN=Ana", authority);
    trusted = mkdtempSync(`${tmpdir()}/kuntur-test-`);
    writeFileSync(`${trusted}/ca.pem`, authority.pem);
    writeFileSync(`${trusted}/secret`, "hush", { mode: 0o600 });
    site = await startSite(`KUNTUR_X509_CERT_DIR = ${trusted}
      SEC_CREDENTIAL_REFRESH = 0.2\nSHADOW_CHECKPROXY_INTERVAL = 0.2
      BOX_TOKEN_URL = ${issuer.url}/token\nBOX_CLIENT_ID = site\nBOX_CLIENT_SECRET_FILE = ${trusted}/secret
      SUBMIT_REQUIREMENT_NAMES = Known
      SUBMIT_REQUIREMENT_Known = isUndefined(TARGET.Grid) || TARGET.x509userproxysubject =?= "/DC=org/CN=Ana"`);
    pool = site.head;
    worker = site.machine("worker", `DAEMON_LIST = MASTER STARTD\nSINGULARITY = ${APPTAINER}`);
    if (hasApptainer) worker.env._CONDOR_KUNTUR_CONTAINER_RUNTIMES = "apptainer";
    await worker.output(await site.invite());
    save("proxy", await proxyOf(user));
    save("token", "bearer-one\n");
  });
  afterAll(async () => {
    issuer.stop();
    await site.stop();
    rmSync(trusted, { recursive: true });
  });

  test("a proxy and a token file reach the job, are renewed across an agent's restart, and never return", async () => {
    const start = folder("renewed");
    const renewed = await proxyOf(user, { seconds: 5000 });
    const [, newKey] = /PRIVATE KEY-+\n(.+)/.exec(renewed);
    save("renewed/x509up", pool.read("proxy"));
    save("renewed/token", "\ufeffbearer-one\r\n");
    save(
      "renewed.sh",
      `#!/bin/sh
      stat -c %a "$X509_USER_PROXY" "$BEARER_TOKEN_FILE"; echo "\${X509_USER_PROXY#$PWD/} \${BEARER_TOKEN-none}"; cat "$BEARER_TOKEN_FILE"
      until grep -q two "$BEARER_TOKEN_FILE" && grep -qF '${newKey}' "$X509_USER_PROXY"; do sleep 0.05; done
      ln -s "$BEARER_TOKEN_FILE" link; echo done > result`,
    );
    const env = { X509_USER_PROXY: "renewed/x509up", BEARER_TOKEN_FILE: "renewed/token", BEARER_TOKEN: "old" };
    const job = await pool.submit(
      `executable = renewed.sh\n${start}\nstream_output = true\ngetenv = true\nuse_x509userproxy = true\nuse_scitokens = auto\n+Grid = 1\nqueue`,
      { ...ANA, env },
    );
    await until(() => pool.read("renewed/out")?.includes("bearer-one"));
    const expiry = Number(await pool.queued(job, "x509UserProxyExpiration"));
    process.kill(worker.pidOf("agent"), "SIGKILL");
    save("renewed/x509up", renewed);
    save("renewed/token", "bearer-two\n");
    const isRenewed = `x509UserProxyExpiration > ${expiry + 1000}`;
    const told = await finished("renewed", job, "ExitCode", "NumJobStarts", "x509userproxysubject", isRenewed);
    expect(told).toBe("0 1 /DC=org/CN=Ana true");
    expect(pool.read("renewed/out")).toBe("600\n600\nx509up none\nbearer-one\n");
    expect(readdirSync(pool.path("renewed")).sort()).toEqual(["err", "out", "result", "token", "x509up"]);
    expect([filesWith("bearer-two"), filesWith(newKey)]).toEqual([[], []]);
  });

  test("a forged, expired, missing or foreign credential queues nothing", async () => {
    save("forged", await proxyOf(await certify(user.name)));
    save("expired", await proxyOf(user, { seconds: -60 }));
    const refusals = await Promise.all([
      refusal('+Grid = 1\n+x509userproxysubject = "/DC=org/CN=Ana"'),
      refusal("+Grid = 1\nx509userproxy = forged"),
      refusal("x509userproxy = expired"),
      refusal("x509userproxy = absent"),
      refusal("x509userproxy = proxy", BO),
      refusal("use_oauth_services = drive"),
    ]);
    expect(refusals).toEqual(
      [
        /Known not met/,
        /not from an authority/,
        /proxy has expired/,
        /absent is missing/,
        /EACCES/,
        /add-oauth -s drive/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
    expect(await pool.output(["q", "-allusers", "-af", "ClusterId"])).toBe("");
  });

  test.concurrent("the ad follows an edit that names another proxy, and policy judges the edit", async () => {
    save("other", await proxyOf(await certify("DC=org, CN=Other", authority)));
    const job = await pool.submit(
      "executable = /bin/true\nx509userproxy = proxy\nhold = true\n+Grid = $(n)\nqueue n in 1, undefined, undefined",
      ANA,
    );
    const edit = (proc, name) => pool.run(["qedit", `${job}.${proc}`, "x509userproxy", `"${name}"`], ANA);
    const [refused] = await Promise.all([edit(0, "other"), edit(1, "other"), edit(2, "absent")]);
    expect(refused.stderr).toContain("Known not met");
    expect(await pool.queued(job, "x509userproxysubject")).toBe("/DC=org/CN=Ana\n/DC=org/CN=Other\nundefined");
  });

  test.concurrent("a proxy that has gone holds its job, also in the local universe, until it is back", async () => {
    save("gone", pool.read("proxy"));
    const job = await pool.submit(
      'universe = local\nshell = [ gone -ef "$X509_USER_PROXY" ]\nx509userproxy = gone\nhold = true\nqueue',
      ANA,
    );
    rmSync(pool.path("gone"));
    await pool.output(["release", `${job}`], ANA);
    await until(async () => (await pool.queued(job, "HoldReasonCode")) === "4");
    save("gone", pool.read("proxy"));
    await pool.output(["release", `${job}`], ANA);
    expect(await pool.finished(job, "ExitCode")).toBe("0");
  });

  test.concurrent("a stored refresh token gives jobs, plug-ins and URLs fresh access tokens", async () => {
    const start = folder("oauth");
    issuer.lifeSeconds = 3600;
    expect(
      (
        await store(
          "add-oauth -s box -H read -S read:/a -i -",
          Buffer.from(`\ufeff${issuer.refreshToken()}\r\n`, "utf16le"),
        )
      ).status,
    ).toBe(0);
    const statuses = await Promise.all([
      store("query-oauth -s box -H read -S read:/a"),
      store("query-oauth -s box -H read -S write:/a"),
      store("query-oauth -s box -H read", "", BO),
      store("delete-oauth -u daemon", "", BO),
    ]);
    expect(statuses.map(({ status }) => status)).toEqual([0, 2, 1, 1]);
    expect(statuses[3].stderr).toContain("permission denied");
    const wish = "use_oauth_services = box\nbox_oauth_permissions_read";
    expect(await refusal(`${wish} = write:/a`)).toContain("other permissions");
    save(
      "oauth/plugin",
      `#!/bin/sh\ncat "$_CONDOR_CREDS"/* > seen\necho '[ TransferSuccess = true; TransferUrl = "own://host/seen" ]' > "$4"`,
    );
    save(
      "oauth.sh",
      `#!/bin/sh\nls "$_CONDOR_CREDS"; cat data seen\nwhile cmp -s seen "$_CONDOR_CREDS/box_read.use"; do sleep 0.05; done\necho 1 > result`,
    );
    issuer.takesUploads = false;
    const job = await pool.submit(
      `executable = oauth.sh\n${start}\nstream_output = true\n${wish} = read:/a\ntransfer_plugins = own=plugin
      transfer_input_files = box.read+${issuer.url}/data, own://host/seen
      transfer_output_files = result, .condor_creds\ntransfer_output_remaps = "result = box.read+${issuer.url}/upload"\nqueue`,
      ANA,
    );
    await until(() => pool.read("oauth/out")?.includes("access-1"));
    expect(pool.read("oauth/out")).toBe('box_read.use\n"protected"{"access_token":"access-1","expires_in":3600}\n');
    spawnSync("touch", ["-d", "-50 minutes", `${pool.home}/state/spool/oauth_credentials/daemon/box_read.use`]);

    // The machine keeps the output, but no token with it.
    await until(() => pool.events("oauth.log").includes("012"));
    expect(await pool.queued(job, "HoldReasonCode")).toBe("12");
    expect([filesWith("access-2"), filesWith("refresh-")]).toEqual([["box_read.use"], ["box_read.top"]]);
    issuer.takesUploads = true;
    await pool.output(["release", `${job}`], ANA);
    expect(await finished("oauth", job, "ExitCode", "NumJobStarts", "OAuthServicesNeeded")).toBe("0 1 box*read");
    expect(issuer.visits.at(-1)).toEqual(["/upload", "Bearer access-2"]);
    expect(readdirSync(pool.path("oauth")).sort()).toEqual(["err", "out", "plugin"]);
    expect((await store("delete-oauth -s box -H read")).status).toBe(0);
    expect(filesWith("refresh-")).toEqual([]);
  });

  test.concurrent("a spooled job needs only the copy of its proxy, which does not return", async () => {
    const start = folder("spooled");
    save("spooled/mine", pool.read("proxy"));
    const input = `shell = /bin/cat $X509_USER_PROXY\n${start}\nx509userproxy = mine\n+Grid = 1\nhold = true\nqueue`;
    const job = Number.parseInt(await pool.output(["submit", "-terse", "-spool"], { ...ANA, input }), 10);
    rmSync(pool.path("spooled/mine"));
    await pool.output(["release", `${job}`], ANA);
    await until(async () => (await pool.queued(job, "JobStatus")) === "4");
    await pool.output(["transfer_data", `${job}`], ANA);
    expect(readdirSync(pool.path("spooled")).sort()).toEqual(["err", "out"]);
    expect(pool.read("spooled/out")).toBe(pool.read("proxy"));
  });

  test.concurrent("a DAG's nodes use the proxy that its submitter's variable names", async () => {
    save("node.sub", `shell = cat $X509_USER_PROXY\n${folder("node")}\nuse_x509userproxy = true\nqueue`);
    save("grid.dag", "JOB A node.sub");
    await pool.output(["submit_dag", "grid.dag"], { ...ANA, env: { X509_USER_PROXY: pool.path("proxy") } });
    await until(() => pool.events("grid.dag.dagman.log").includes("005"), "the end of the DAG");
    expect(pool.read("node/out")).toBe(pool.read("proxy"));
  });

  test.concurrent("a checkpoint has none", async () => {
    save("saving.sh", "#!/bin/sh\n[ -e state ] && exec sleep 600\necho saved-state > state\nexit 85");
    const job = await pool.submit(
      `executable = saving.sh\n${folder("saving")}\nx509userproxy = ../proxy\nscitokens_file = ../token
      checkpoint_exit_code = 85\ntransfer_checkpoint_files = state, proxy, .condor_creds\nqueue`,
      ANA,
    );
    await until(async () => (await pool.queued(job, "JobLastCheckpointTime")) !== "undefined");
    const saved = spawnSync("find", [`${pool.home}/state/spool`], { encoding: "utf8" }).stdout;
    expect(saved).toMatch(/spool\/.*\/state$/m);
    expect(saved).not.toMatch(/proxy|condor_creds/);
    await pool.output(["rm", `${job}`], ANA);
  });

  test.concurrent.skipIf(lacks("apptainer and a static busybox", hasApptainer))("they reach a container", async () => {
    const { sif } = buildImages(pool.home);
    const job = await pool.submit(
      `container_image = ${sif}\ncontainer_target_dir = /srv\n${folder("contained")}\nx509userproxy = ../proxy\nscitokens_file = ../token
      shell = cat /etc/image $BEARER_TOKEN_FILE $X509_USER_PROXY\nqueue`,
      ANA,
    );
    expect(await finished("contained", job, "ExitCode")).toBe("0");
    expect(pool.read("contained/out")).toBe(`busybox\nbearer-one\n${pool.read("proxy")}`);
  });
});
