import { UserError } from "../../base/errors.ts";
import { defineCommand, print, printError } from "../../client/command.ts";
import { ClassAd, type Environment, evaluate, parseAds, parseExpr, printValue } from "../../languages/classad/index.ts";
import { decodeUserText } from "../../languages/text.ts";
import { classAdEnvironment, includeHost, loadConfig } from "../../os/config.ts";

const ASSIGNMENT = /^\s*(\w+|'[^']*')\s*=(?![=?]|!=)/;
/** Each option takes the arguments up to the next, which keeps all of them in the order given. */
const rest = "ARGUMENT";

export const command = defineCommand({
  summary: "Evaluate ClassAd expressions",
  operands: "[AD | NAME=EXPRESSION | EXPRESSION]...",
  details:
    "Arguments are in the new ClassAd syntax, and take effect from left to right. An ad, such as '[a = 1; b = 2]', " +
    "or an assignment adds to the context, which starts empty. An expression is evaluated in the context and its " +
    "value is printed, after the context itself if that has changed.",
  options: {
    quiet: { help: "From here on, print only the values", rest },
    debug: { help: "From here on, show on standard error what each debug() call gives", rest },
    file: { help: "Replace the context with the first ad in FILE", values: ["FILE"], aliases: { "my-file": 7 }, rest },
    "target-file": { help: "Take the first ad in FILE as TARGET", values: ["FILE"], rest },
  },
  // Any other word that starts with a dash is an expression, such as -x.
  operandPattern: /^(?!--?(quiet|debug|(my-|target-)?file(=.*)?|h|help)$)/,
  run(args) {
    const session = new Session(classAdEnvironment(loadConfig()));
    session.take(args.operands);
    for (const { name, values } of args.given) {
      const [file = "", ...afterFile] = values;
      if (name === "quiet") session.isQuiet = true;
      else if (name === "debug") session.startTracing();
      else if (name === "file") session.replaceContext(firstAdIn(file));
      else session.target = firstAdIn(file);
      session.take(name === "quiet" || name === "debug" ? values : afterFile);
    }
    return 0;
  },
});

class Session {
  isQuiet = false;
  target: ClassAd | undefined;
  private context = new ClassAd();
  private isContextShown = false;

  constructor(private environment: Environment) {}

  startTracing(): void {
    this.environment = { ...this.environment, trace: (message) => printError(`${message}\n`) };
  }

  replaceContext(ad: ClassAd): void {
    this.context = ad;
    this.isContextShown = false;
  }

  take(words: readonly string[]): void {
    for (const word of words) {
      const expr = parseExpr(ASSIGNMENT.test(word) ? `[${word}\n]` : word, "new");
      if (expr.kind === "record") {
        for (const [name, value] of expr.entries) this.context.set(name, value);
        this.isContextShown = false;
      } else {
        if (!this.isQuiet && !this.isContextShown) print(`${printValue(this.context, "new")}\n`);
        this.isContextShown = true;
        print(`${printValue(evaluate(expr, this.context, this.target, this.environment), "new")}\n`);
      }
    }
  }
}

function firstAdIn(file: string): ClassAd {
  const bytes = includeHost.read(file);
  const [ad] = bytes ? parseAds(decodeUserText(bytes, file), "auto", file) : [];
  if (ad) return ad;
  throw new UserError({
    code: "no-ad",
    problem: `${file} ${bytes ? "holds no ad" : "does not exist"}`,
    cure: "name a file saved from condor_q -long or condor_status -long",
  });
}
