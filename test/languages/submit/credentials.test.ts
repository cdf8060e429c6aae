import { expect, test } from "vitest";
import { submit } from "./fixture.ts";

const RUN = { purpose: "run", fileChecks: "skip" } as const;
const NAMED = { X509_USER_PROXY: "own", BEARER_TOKEN_FILE: "own" };

test.each([
  ["use_x509userproxy = true", {}, "x509userproxy", "/tmp/x509up_u1000"],
  ["use_x509userproxy = true", NAMED, "x509userproxy", "/home/ana/own"],
  ["use_x509userproxy = false", NAMED, "x509userproxy", undefined],
  ["x509userproxy = proxy\ninitialdir = run", NAMED, "x509userproxy", "/home/ana/run/proxy"],
  ["use_scitokens = true", NAMED, "ScitokensFile", "/home/ana/own"],
  ["use_scitokens = true", { XDG_RUNTIME_DIR: "/home/ana/run" }, "ScitokensFile", "/home/ana/run/bt_u1000"],
  ["use_scitokens = auto", { XDG_RUNTIME_DIR: "/home/ana/run" }, "ScitokensFile", undefined],
  ["use_scitokens = false\nscitokens_file = token", NAMED, "ScitokensFile", undefined],
  ["scitokens_file = token", NAMED, "ScitokensFile", "/home/ana/token"],
  ["", NAMED, "ScitokensFile", undefined],
  [
    "use_oauth_services = drive, box\nbox_oauth_permissions_a =\nbox_oauth_resource_b = se",
    {},
    "OAuthServicesNeeded",
    "box*a,box*b,drive",
  ],
])("%j with %j makes %s %s", (commands, environment, attribute, value) => {
  const { column, warnings } = submit(`${commands}\nqueue`, { ...RUN, environment, files: { "run/bt_u1000": "t" } });
  expect([column(attribute), warnings]).toEqual([[value], []]);
});

test("a token that is required must be found", () => {
  expect(() => submit("use_scitokens = true\nqueue", RUN)).toThrow("write the token to /tmp/bt_u1000");
});
