import { mkdirSync } from "node:fs";
import { buildCommands } from "./build-commands.js";
import { buildNative } from "./build-native.js";
import { AS_PROGRAM, bundle } from "./bundling.js";

const LIBRARIES = { classad: "src/main/classad-library.ts" };
const PROGRAMS = {
  cli: "src/main/cli-loader.ts",
  daemon: "src/main/daemon.ts",
  "user-helper": "src/main/user-helper.ts",
  "job-factory": "src/main/job-factory.ts",
};

mkdirSync("dist", { recursive: true });
buildNative();
bundle({ entryPoints: PROGRAMS, ...AS_PROGRAM });
buildCommands();
bundle({ entryPoints: LIBRARIES, format: "esm" });
