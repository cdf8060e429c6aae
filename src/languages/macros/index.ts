/** What configuration files and submit files share: lines, conditions, includes and `$(...)` macros. */
export { Conditionals } from "./conditions.ts";
export { Expander, type MacroScope } from "./expander.ts";
export { formatInteger, formatReal } from "./formats.ts";
export type { IncludeHost } from "./includes.ts";
export { MACRO_LIMITS } from "./limits.ts";
export { type Line, LineReader, type Source } from "./lines.ts";
export { excerpt, located } from "./mistakes.ts";
export { type Assignment, type ReadingContext, readStatements, type Statement } from "./statements.ts";
export { namesIn, parseTemplate, type Template } from "./template.ts";
