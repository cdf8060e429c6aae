/** What configuration files and submit files share: lines, conditions, includes and `$(...)` macros. */

export { Expander, type MacroScope, namesIn, parseTemplate, type Template } from "./expander.ts";
export { formatInteger, formatReal } from "./formats.ts";
export { excerpt, located, MACRO_LIMITS } from "./mistakes.ts";
export type { IncludeHost } from "./statements.ts";
export {
  type Assignment,
  Conditionals,
  type Line,
  LineReader,
  type ReadingContext,
  readStatements,
  type Source,
  type Statement,
} from "./statements.ts";
