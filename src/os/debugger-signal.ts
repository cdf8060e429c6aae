// Node.js answers SIGUSR1 by opening a debugger that any account on the machine can use. The build runs this file ahead
// of every program (scripts/build.js), and whoever starts Node.js passes the flag for the moment before that.
import { NO_DEBUGGER_FLAG } from "./debugger-flag.ts";

/** Short commands have ended by then, and so never load the inspector. */
const CLOSE_AFTER_MS = 200;

process.on("SIGUSR1", () => {});

const flags = [...process.execArgv, process.env.NODE_OPTIONS].join(" ");
const isWanted = /--inspect(-brk|-wait)?(=| |$)/.test(flags);
// `#!/usr/bin/env node` can pass no flag, so there a signal during start-up has opened the debugger.
if (process.features.inspector && !isWanted && !flags.includes(NO_DEBUGGER_FLAG))
  setTimeout(() => process.getBuiltinModule("node:inspector").close(), CLOSE_AFTER_MS).unref();
