import { mkdirSync } from "node:fs";
import { buildCommands, buildManual } from "./build-commands.js";
import { buildConsole } from "./build-console.js";
import { buildNative } from "./build-native.js";
import { AS_PROGRAM, bundle } from "./bundling.js";

const LIBRARIES = { classad: "src/main/classad-library.ts", sdk: "src/main/sdk-library.ts" };
const PROGRAMS = {
  cli: "src/main/cli-loader.ts",
  daemon: "src/main/daemon.ts",
  "user-helper": "src/main/user-helper.ts",
  drafter: "src/main/drafter.ts",
};

mkdirSync("dist/console", { recursive: true });
buildNative();
bundle({ entryPoints: PROGRAMS, inject: ["src/os/debugger-signal.ts"], ...AS_PROGRAM });
buildCommands();
await buildManual();
buildConsole();
bundle({ entryPoints: LIBRARIES, format: "esm" });
