/** What configuration files and submit files share: lines, conditions, includes and `$(...)` macros. */

export {
  checkLength,
  Expander,
  excerpt,
  formatInteger,
  formatReal,
  located,
  MACRO_LIMITS,
  type MacroScope,
  namesIn,
  parseTemplate,
  type Template,
} from "./expander.ts";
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
