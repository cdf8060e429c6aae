import { UserError, unlessMistaken } from "../../base/errors.ts";
import { ClassAd, parseExpr } from "../../languages/classad/index.ts";

const MAX_CHARACTERS = 256 * 1024;
const MAX_ADS = 256;

/**
 * Reads what a cron job or an inventory program prints: lines of `NAME = EXPRESSION`, where a line that starts with a
 * dash ends an ad, and may give it a tag. An ad replaces the one before with the same tag.
 */
export class ProbeOutput {
  /** The first line of this run that made no sense. Such lines are passed over. */
  badLine: string | undefined;
  private readonly finished = new Map<string, { readonly ad: ClassAd; readonly characters: number }>();
  private lines: string[] = [];
  private characters = 0;
  private partialLine = "";

  constructor(
    private readonly prefix = "",
    private readonly onAd?: (tag: string, ad: ClassAd) => void,
  ) {}

  get ads(): ClassAd[] {
    return [...this.finished.values()].map(({ ad }) => ad);
  }

  /** Forgets what a run left unfinished. */
  restart(): void {
    this.badLine = undefined;
    this.lines = [];
    this.characters = 0;
    this.partialLine = "";
  }

  /** True if an ad was finished. Throws a `UserError` if there is too much. */
  read(text: string): boolean {
    const lines = (this.partialLine + text).split("\n");
    this.partialLine = lines.pop() ?? "";
    const hasNews = lines.map((line) => this.take(line.trim())).includes(true);
    if (this.characters + this.partialLine.length > MAX_CHARACTERS) throw tooMuch();
    return hasNews;
  }

  /** The end of the output also ends an ad. */
  end(): boolean {
    return this.read("\n-\n");
  }

  private take(line: string): boolean {
    if (line.startsWith("-"))
      return this.finishAd(
        line
          .slice(1)
          .replace(/\bupdate\s*:.*/i, "")
          .trim(),
      );
    this.characters += line.length + 1;
    if (line !== "" && !line.startsWith("#")) this.lines.push(line);
    return false;
  }

  private finishAd(tag: string): boolean {
    const characters = this.characters + tag.length;
    const lines = this.lines.splice(0);
    this.characters = 0;
    if (lines.length === 0) return false;
    const others = [...this.finished].filter(([other]) => other !== tag);
    const total = others.reduce((sum, [, other]) => sum + other.characters, characters);
    if (others.length >= MAX_ADS || total > MAX_CHARACTERS) throw tooMuch();
    const ad = new ClassAd();
    for (const line of lines) if (!this.assign(ad, line)) this.badLine ??= line.slice(0, 200);
    if (ad.names().length === 0) return false;
    this.finished.set(tag, { ad, characters });
    this.onAd?.(tag, ad);
    return true;
  }

  private assign(ad: ClassAd, line: string): boolean {
    const [, name, text] = /^([A-Za-z_]\w*)\s*=(.*)$/s.exec(line) ?? [];
    if (name === undefined || text === undefined) return false;
    const expr = unlessMistaken(() => parseExpr(text));
    if (expr) ad.set(/^Slot(MergeConstraint|Name|TypeId|Id)$/i.test(name) ? name : this.prefix + name, expr);
    return expr !== undefined;
  }
}

function tooMuch(): UserError {
  const problem = `it printed over ${MAX_CHARACTERS / 1024} KiB, or over ${MAX_ADS} ads with different tags`;
  return new UserError({ code: "too-much-output", problem });
}
