import { mkdirSync, readFileSync } from "node:fs";
import { buildCommands, buildManual } from "./build-commands.js";
import { buildConsole } from "./build-console.js";
import { buildNative } from "./build-native.js";
import { AS_PROGRAM, bundle } from "./bundling.js";

const LIBRARIES = { classad: "src/main/classad-library.ts", sdk: "src/main/sdk-library.ts" };
const PROGRAMS = {
  cli: "src/main/cli-loader.ts",
  daemon: "src/main/daemon.ts",
  drafter: "src/main/drafter.ts",
};

mkdirSync("dist/console", { recursive: true });
buildNative();
const asDaemon = { inject: ["src/os/debugger-signal.ts"], ...AS_PROGRAM };
bundle({ entryPoints: PROGRAMS, ...asDaemon });
// A helper loads its HTTP client only once it runs as its user, who may not be able to read Kuntur's files.
const external = Object.keys(JSON.parse(readFileSync("package.json", "utf8")).dependencies).filter(
  (name) => name !== "got",
);
bundle({ entryPoints: { "user-helper": "src/main/user-helper.ts" }, ...asDaemon, packages: "bundle", external });
buildCommands();
await buildManual();
buildConsole();
bundle({ entryPoints: LIBRARIES, format: "esm" });
