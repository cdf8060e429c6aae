/**
 * For every start of Node.js. It gives the debugger an address that cannot exist, so that an early SIGUSR1 opens nothing.
 * Node.js 20 has no `--disable-sigusr1`, and DAGMan needs that signal.
 */
export const NO_DEBUGGER_FLAG = "--inspect-port=[fe80::%no-debugger-here]:0";
