// The manual pages, in roff, made from the commands' tables. build.js writes them to dist/man.
import { KUNTUR_VERSION } from "../src/base/version.ts";
import { dashesOf, optionSynopsis, pageOf, subcommandOf, usageLine } from "../src/cli/dispatch.ts";

/** Each page's text by its file name, such as `kuntur-why.1`. */
export async function manualPages(catalog) {
  const commands = await Promise.all(
    Object.entries(catalog).map(async ([program, load]) => [program, (await load()).command]),
  );
  const pages = commands.map(([program, command]) => [`${pageOf(program)}.1`, commandPage(program, command)]);
  return new Map([["kuntur.1", overviewPage(commands)], ...pages]);
}

function overviewPage(commands) {
  return page("kuntur", "A batch system that takes HTCondor's submit files and configuration", {
    SYNOPSIS: [synopsis("kuntur COMMAND [ARGUMENT]..."), ".br", synopsis("kuntur help [COMMAND]")],
    DESCRIPTION: paragraphs([
      "The commands that Kuntur shares with HTCondor are also subcommands: `condor_q` is `kuntur q`. " +
        "`kuntur link` installs them under HTCondor's names.",
      "Options take one dash or two, and those of HTCondor's commands can be shortened as in HTCondor. " +
        "Errors go to standard error, and the exit status is then 1.",
    ]),
    COMMANDS: commands.flatMap(([program, { summary }]) =>
      item(subcommandOf(program), `${summary}. See \`${pageOf(program)}\`(1).`),
    ),
    "SEE ALSO": [prose("The full manual is in the docs folder of the kuntur package.")],
  });
}

function commandPage(program, command) {
  const options = Object.entries(command.options);
  const supported = options.filter(([, option]) => !option.unsupported);
  const unsupported = options.filter(([, option]) => option.unsupported);
  const asSubcommand = `kuntur ${subcommandOf(program)}`;
  return page(pageOf(program), command.summary, {
    SYNOPSIS: [
      synopsis(usageLine(program, command)),
      ...(asSubcommand === program ? [] : [".br", synopsis(usageLine(asSubcommand, command))]),
    ],
    DESCRIPTION: paragraphs([`${command.summary}.`, ...(command.details?.split("\n\n") ?? [])]),
    OPTIONS: supported.flatMap(([name, option]) => item(optionSynopsis(program, name, option), option.help)),
    "UNSUPPORTED OPTIONS": unsupported.flatMap(([name, option]) => item(dashesOf(program) + name, option.help)),
    "SEE ALSO": [prose("`kuntur`(1)")],
  });
}

function page(name, summary, sections) {
  const lines = [
    `.TH ${literal(name.toUpperCase())} 1 "" "Kuntur ${KUNTUR_VERSION}" "Kuntur Manual"`,
    // No hyphenation, which would split the names of options and knobs, and so no justification.
    ".nh",
    ".ad l",
    ".SH NAME",
    `${literal(name)} \\- ${literal(summary)}`,
    ...Object.entries(sections).flatMap(([title, body]) => (body.length > 0 ? [`.SH ${title}`, ...body] : [])),
  ];
  return `${lines.join("\n")}\n`;
}

const paragraphs = (texts) => texts.flatMap((text) => [".PP", prose(text)]).slice(1);
const item = (term, text) => [".TP", synopsis(term), prose(text)];

/** What is typed as it stands is bold, and placeholders, which are in capitals, are italic. */
function synopsis(text) {
  const styled = (part, index) => (index % 2 === 1 ? `\\fI${part}` : part && `\\fB${literal(part)}`);
  const parts = text.split(/(?<![\w-])([A-Z][A-Z_]*)\b/);
  return `${parts.map(styled).join("")}\\fR`;
}

/** Help is plain text, apart from what stands in backquotes. `\&` keeps a leading dot from starting a request. */
function prose(text) {
  const parts = text.replace(/\s*\n\s*/g, " ").split(/`([^`]*)`/);
  return `\\&${parts.map((part, index) => (index % 2 === 1 ? `\\fB${literal(part)}\\fR` : literal(part))).join("")}`;
}

/** Roff would act on these characters or typeset them, and a copied example would then not work. */
const ESCAPES = { "\\": "\\e", "-": "\\-", "'": "\\(aq", '"': "\\(dq", "`": "\\(ga", "~": "\\(ti", "^": "\\(ha" };

function literal(text) {
  const byCode = (character) => `\\[u${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}]`;
  return text.replace(/[\\\-'"`~^]|[^ -~]/gu, (character) => ESCAPES[character] ?? byCode(character));
}
