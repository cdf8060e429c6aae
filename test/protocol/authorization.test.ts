import { expect, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { Authorization } from "../../src/protocol/authorization.ts";

function allows(config, account, level) {
  const text = `UID_DOMAIN = pool.test\nFULL_HOSTNAME = node.pool.test\n${config}`;
  try {
    new Authorization(configFromText(text, { subsystem: "SCHEDD" }), "SCHEDD").require({ account }, level);
    return true;
  } catch (error) {
    if (error.code !== "permission-denied") throw error;
    return false;
  }
}

test.each([
  ["", "READ", false],
  ["", "WRITE", false],
  ["ALLOW_READ = *", "WRITE", false],
  ["ALLOW_WRITE = *", "READ", true],
  ["ALLOW_ADMINISTRATOR = ann@*", "WRITE", true],
  ["ALLOW_WRITE = *", "ADMINISTRATOR", false],
  ["ALLOW_WRITE = ann@pool.test", "WRITE", true],
  ["ALLOW_WRITE = ann@other.test, anna@*, an@*", "WRITE", false],
  ["ALLOW_WRITE = a.n@pool.test", "WRITE", false],
  ["ALLOW_WRITE = *@pool.test/*.pool.test", "WRITE", true],
  ["ALLOW_WRITE = ann@pool.test/elsewhere.test", "WRITE", false],
  ["ALLOW_WRITE = NODE.pool.test", "WRITE", true],
  ["ALLOW_WRITE = 127.0.0.0/8", "WRITE", true],
  ["ALLOW_WRITE = */127.0.0.0/255.0.0.0", "WRITE", true],
  ["ALLOW_WRITE = 192.0.2.0/24", "WRITE", false],
  ["ALLOW_WRITE = *\nDENY_WRITE = ann@*", "WRITE", false],
  ["ALLOW_WRITE = *\nDENY_WRITE = ann@*", "READ", false],
  ["ALLOW_ADMINISTRATOR = *\nDENY_WRITE = ann@*", "WRITE", false],
  ["ALLOW_WRITE = *\nALLOW_WRITE_SCHEDD = bob@*", "WRITE", false],
  ["SCHEDD.ALLOW_WRITE = ann@*", "WRITE", true],
  ["ALLOW_DAEMON = ann@*", "ADVERTISE_STARTD", true],
  ["ALLOW_DAEMON = ann@*\nALLOW_ADVERTISE_STARTD = bob@*", "ADVERTISE_STARTD", false],
])("with %j, ann has %s access: %s", (config, level, expected) => {
  expect(allows(config, "ann", level)).toBe(expected);
});
